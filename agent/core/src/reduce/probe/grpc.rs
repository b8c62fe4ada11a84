//! Finds a gRPC health check's answer among a server's HTTP/2 frames.

const FRAME_HEADER_BYTES: usize = 9;
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;
const END_STREAM: u8 = 1;
/// An uncompressed message's flag and length.
const MESSAGE_PREFIX_BYTES: usize = 5;
/// Field 1, `status`, with the value SERVING.
const SERVING: &[u8] = &[0x08, 0x01];

#[derive(Debug, Default, PartialEq)]
pub struct Answer {
    /// Where the reply starts. SETTINGS and PING come even when the call times out.
    pub at: Option<usize>,
    /// Where its last frame starts.
    pub trailers_at: Option<usize>,
    pub serving: Option<bool>,
}

/// Whether this frame gives up the call or the connection.
pub fn is_ending(frame: &[u8]) -> bool {
    matches!(frame.get(3), Some(&(RST_STREAM | GOAWAY)))
}

/// `None` if this is not the start of what an HTTP/2 server sends.
pub fn answer(stream: &[u8]) -> Option<Answer> {
    if stream.get(3).is_some_and(|kind| *kind != SETTINGS) {
        return None;
    }
    let (mut answer, mut at, mut has_message) = (Answer::default(), 0, false);
    while let Some(&[a, b, c, kind, flags, ..]) = stream.get(at..at + FRAME_HEADER_BYTES) {
        let (start, len) = (
            at + FRAME_HEADER_BYTES,
            u32::from_be_bytes([0, a, b, c]) as usize,
        );
        if kind == HEADERS {
            answer.at.get_or_insert(at);
        }
        has_message |= kind == DATA;
        if kind == HEADERS && flags & END_STREAM != 0 {
            answer.trailers_at = Some(at);
            // A call that ends with no message has ended with an error.
            answer.serving = answer.serving.or((!has_message).then_some(false));
            break;
        }
        if kind == DATA
            && let Some(([0, 0, 0, 0, size], message)) = stream
                .get(start..start + len)
                .and_then(|data| data.split_first_chunk::<MESSAGE_PREFIX_BYTES>())
            && usize::from(*size) == message.len()
        {
            answer.serving.get_or_insert(message == SERVING);
        }
        at = start + len;
    }
    Some(answer)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frames(frames: &[(u8, &[u8])]) -> Vec<u8> {
        frames
            .iter()
            .flat_map(|(kind, body)| {
                [&[0, 0, body.len() as u8, *kind, 0, 0, 0, 0, 1], *body].concat()
            })
            .collect()
    }

    #[test]
    fn settings_are_no_reply() {
        assert_eq!(
            answer(&frames(&[(SETTINGS, &[]), (6, &[0; 8])])),
            Some(Answer::default())
        );
        assert_eq!(answer(b"HTTP/1.1 400 Bad Request\r\n"), None);
    }

    #[test]
    fn trailers_with_no_message_are_an_error() {
        let trailers = [0, 0, 1, HEADERS, END_STREAM | 4, 0, 0, 0, 1, 0x88];
        let serving =
            |before: &[(u8, &[u8])]| answer(&[frames(before), trailers.into()].concat())?.serving;
        let (settings, headers) = ((SETTINGS, &[][..]), (HEADERS, &[0x88][..]));
        assert_eq!(serving(&[settings][..]), Some(false));
        let with_headers = [settings, headers];
        assert_eq!(serving(&with_headers), Some(false));
        let with_a_message = [settings, headers, (DATA, &[0, 0, 0, 0, 2, 8, 1])];
        assert_eq!(serving(&with_a_message), Some(true));
    }

    #[test]
    fn only_serving_is_serving() {
        for (message, serving) in [
            (&[0, 0, 0, 0, 2, 8, 1][..], true),
            (&[0, 0, 0, 0, 2, 8, 2], false),
            (&[0; 5], false),
        ] {
            let found = answer(&frames(&[
                (SETTINGS, &[]),
                (HEADERS, &[0x88]),
                (DATA, message),
            ]));
            assert_eq!(
                found,
                Some(Answer {
                    at: Some(9),
                    trailers_at: None,
                    serving: Some(serving)
                })
            );
        }
    }
}
