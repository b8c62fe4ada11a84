//! A mesh's REDIRECT rule, given to nf_tables directly so that the tests need no nft or iptables.

use std::io::{self, Read};

use anyhow::Result;
use socket2::{Domain, Socket, Type};

use crate::Unsupported;
use crate::netns::Netns;

// The numbers are those of linux/netlink.h and linux/netfilter/nf_tables.h.
const AF_NETLINK: i32 = 16;
const NETLINK_NETFILTER: i32 = 12;
const NFTABLES: u16 = 10;
const IPV4: u8 = 2;
const REQUEST: u16 = 0x001;
const ACK: u16 = 0x004;
const CREATE: u16 = 0x400;
const NESTED: u16 = 0x8000;

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let length = 4 + value.len() as u16;
    let mut bytes = [&length.to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

fn nested(kind: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    attribute(kind | NESTED, &attributes.concat())
}

fn name(kind: u16, text: &str) -> Vec<u8> {
    attribute(kind, format!("{text}\0").as_bytes())
}

fn number(kind: u16, value: i32) -> Vec<u8> {
    attribute(kind, &value.to_be_bytes())
}

fn message(kind: u16, flags: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    let body = [
        &[IPV4, 0][..],
        &NFTABLES.to_be_bytes(),
        &attributes.concat(),
    ]
    .concat();
    let (length, flags) = (16 + body.len() as u32, REQUEST | flags);
    let (kind, flags) = (kind.to_ne_bytes(), flags.to_ne_bytes());
    [&length.to_ne_bytes()[..], &kind, &flags, &[0; 8], &body].concat()
}

/// Sends every connection that comes into `netns` from outside to `port`.
pub fn redirect_all(netns: &Netns, port: u16) -> Result<()> {
    let expression = |kind, data: &[Vec<u8>]| nested(1, &[name(1, kind), nested(2, data)]);
    let (table, register) = (name(1, "mesh"), number(1, 1));
    let prerouting = nested(4, &[number(1, 0), number(2, -100)]);
    let port = nested(2, &[attribute(1, &port.to_be_bytes())]);
    let rule = [
        expression("immediate", &[register.clone(), port]),
        expression("redir", &[register]),
    ];
    let new =
        |what: u16, attributes: &[Vec<u8>]| message(NFTABLES << 8 | what, CREATE | ACK, attributes);
    let changes = [
        new(0, std::slice::from_ref(&table)),
        new(
            3,
            &[table.clone(), name(3, "in"), prerouting, name(7, "nat")],
        ),
        new(6, &[table, name(2, "in"), nested(4, &rule)]),
    ];
    let batch = [message(16, 0, &[]), changes.concat(), message(17, 0, &[])].concat();
    let apply = || -> io::Result<()> {
        let protocol = Some(NETLINK_NETFILTER.into());
        let mut socket = Socket::new(Domain::from(AF_NETLINK), Type::DGRAM, protocol)?;
        socket.send(&batch)?;
        changes.iter().try_for_each(|_| {
            let mut reply = [0; 20];
            socket.read_exact(&mut reply)?;
            let [.., a, b, c, d] = reply;
            match i32::from_ne_bytes([a, b, c, d]) {
                0 => Ok(()),
                error => Err(io::Error::from_raw_os_error(-error)),
            }
        })
    };
    netns.enter(|| Ok(apply().map_err(|why| Unsupported(format!("no NAT in nf_tables: {why}")))?))
}
