//! An ordinary client of the server in `site.rs`, which times its own requests.

use std::io::{BufReader, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::Result;

use super::site::{Wire, read_head};
use super::{grpc, tls};
use crate::clock::{PATIENCE, monotonic_ns, sleep_ms};

/// In every request. It must never reach a capture or a report.
pub const PRIVATE_QUERY: &str = "private-request-text";

/// One connection.
pub struct Visitor {
    input: BufReader<TcpStream>,
    wire: Wire,
}

impl Visitor {
    pub fn connect(address: SocketAddr, wire: Wire) -> Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        let mut input = BufReader::new(stream.try_clone()?);
        match wire {
            Wire::Http | Wire::Http2 => {}
            Wire::Tls12 => tls::dial_in_1_2(&mut input, &stream)?,
            Wire::Tls13 | Wire::Http2OverTls => tls::dial(&mut input, &stream)?,
        }
        Ok(Self { input, wire })
    }

    /// Sends a request, in two segments if there is a `gap_ms` to leave between them.
    pub fn send(&mut self, path: &str, gap_ms: u64) -> Result<()> {
        let request = format!("GET {path}?{PRIVATE_QUERY} HTTP/1.1\r\nHost: site\r\n\r\n");
        let bytes = match self.wire {
            Wire::Http => request.into_bytes(),
            _ => tls::sealed(request.as_bytes()),
        };
        let (first, rest) = bytes.split_at(if gap_ms == 0 { 0 } else { 20 });
        if gap_ms != 0 {
            self.input.get_ref().write_all(first)?;
            sleep_ms(gap_ms);
        }
        Ok(self.input.get_ref().write_all(rest)?)
    }

    /// Returns the time from before the request's first byte until the reply has been read.
    pub fn ask(&mut self, path: &str, gap_ms: u64) -> Result<u64> {
        let (start_ns, output) = (monotonic_ns(), self.input.get_ref().try_clone()?);
        match self.wire {
            Wire::Http => {
                self.send(path, gap_ms)?;
                read_head(&mut self.input)?;
            }
            Wire::Tls12 | Wire::Tls13 => {
                self.send(path, gap_ms)?;
                while !tls::read_text(&mut self.input)?.ends_with("\r\n\r\n") {}
            }
            Wire::Http2 => drop(grpc::check(&mut self.input, output, path)?),
            Wire::Http2OverTls => {
                // The two session tickets.
                tls::skip_records(&mut self.input, 2)?;
                let mut input = BufReader::new(tls::Sealed(&mut self.input));
                grpc::check(&mut input, tls::Sealed(output), path)?;
            }
        }
        Ok(monotonic_ns() - start_ns)
    }
}
