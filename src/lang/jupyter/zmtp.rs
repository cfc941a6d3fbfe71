//! The connecting side of ZMTP 3.0 with no security, which is all that Jupyter uses of `ZeroMQ`.
//!
//! The `zeromq` crate allocates whatever length a peer claims, and a kernel must not be able to exhaust the host.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

const MORE: u8 = 1;
const LONG: u8 = 2;
const COMMAND: u8 = 4;
const GREETING_BYTES: usize = 64;
/// A message's further frames are skipped. In Jupyter they are binary buffers for widgets.
const MAX_FRAMES: usize = 16;

pub(super) type Reader = BufReader<Box<dyn AsyncRead + Send + Unpin>>;
pub(super) type Writer = Box<dyn AsyncWrite + Send + Unpin>;

/// `kind` is a socket type, such as `DEALER`. A `SUB` socket asks for everything.
pub(super) async fn greet(reader: &mut Reader, writer: &mut Writer, kind: &str, identity: &str) -> io::Result<()> {
    let mut bytes = b"\xff\0\0\0\0\0\0\0\0\x7f\x03\0NULL".to_vec();
    bytes.resize(GREETING_BYTES, 0);
    writer.write_all(&bytes).await?;
    reader.read_exact(&mut bytes).await?;
    if bytes[0] != 0xff || bytes[10] < 3 || !bytes[12..].starts_with(b"NULL\0") {
        return Err(io::Error::other("it does not speak plain ZMTP 3"));
    }
    let mut ready = b"\x05READY".to_vec();
    for (name, value) in [(&b"\x0bSocket-Type"[..], kind), (b"\x08Identity", identity)] {
        let length = u32::try_from(value.len()).map_err(io::Error::other)?;
        ready.extend([name, &length.to_be_bytes(), value.as_bytes()].concat());
    }
    bytes.clear();
    push_frame(&mut bytes, COMMAND, &ready);
    writer.write_all(&bytes).await?;
    // A peer may drop what comes before its own command is sent.
    let (_, length) = read_head(reader).await?;
    skip(reader, length).await?;
    if kind == "SUB" { writer.write_all(&encode(&[&[1]])).await } else { Ok(()) }
}

pub(super) fn encode(frames: &[&[u8]]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (index, frame) in frames.iter().enumerate() {
        push_frame(&mut bytes, if index + 1 < frames.len() { MORE } else { 0 }, frame);
    }
    bytes
}

fn push_frame(bytes: &mut Vec<u8>, flags: u8, body: &[u8]) {
    match u8::try_from(body.len()) {
        Ok(length) => bytes.extend([flags, length]),
        Err(_) => bytes.extend([flags | LONG].into_iter().chain((body.len() as u64).to_be_bytes())),
    }
    bytes.extend_from_slice(body);
}

/// The next message's frames, as far as they fit in `room` bytes.
pub(super) async fn receive(reader: &mut Reader, mut room: usize) -> io::Result<Vec<Vec<u8>>> {
    let mut frames = Vec::new();
    let mut is_cut = false;
    loop {
        let (flags, length) = read_head(reader).await?;
        if flags & COMMAND != 0 {
            skip(reader, length).await?;
            continue;
        }
        if let Some(length) = usize::try_from(length).ok().filter(|&length| !is_cut && length <= room) {
            let mut frame = vec![0; length];
            reader.read_exact(&mut frame).await?;
            room -= length;
            frames.push(frame);
            is_cut = frames.len() == MAX_FRAMES;
        } else {
            skip(reader, length).await?;
            is_cut = true;
        }
        if flags & MORE == 0 {
            return Ok(frames);
        }
    }
}

async fn read_head(reader: &mut Reader) -> io::Result<(u8, u64)> {
    // Frames that are already buffered would otherwise never let other tasks run.
    tokio::task::coop::consume_budget().await;
    let flags = reader.read_u8().await?;
    Ok((flags, if flags & LONG == 0 { reader.read_u8().await?.into() } else { reader.read_u64().await? }))
}

async fn skip(reader: &mut Reader, length: u64) -> io::Result<()> {
    let skipped = tokio::io::copy_buf(&mut reader.take(length), &mut tokio::io::sink()).await?;
    if skipped == length { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(bytes: Vec<u8>, room: usize) -> [io::Result<Vec<Vec<u8>>>; 2] {
        let mut reader: Reader = BufReader::new(Box::new(io::Cursor::new(bytes)));
        [(); 2].map(|()| futures_executor::block_on(receive(&mut reader, room)))
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_message_is_cut_at_its_bounds_and_the_next_is_whole(
            frames in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..300), 1..20),
            room in 1..4000usize,
        ) {
            let slices: Vec<_> = frames.iter().map(Vec::as_slice).collect();
            let [first, second] = read([encode(&slices), encode(&[b"x"])].concat(), room);
            let fits = |count: &usize| frames[..*count].concat().len() <= room;
            let count = (0..=frames.len().min(MAX_FRAMES)).rfind(fits).unwrap();
            prop_assert_eq!(&first.unwrap(), &frames[..count]);
            prop_assert_eq!(second.unwrap(), [b"x"]);
        }
    }

    #[test]
    fn a_claimed_length_is_not_allocated() {
        let [first, _] = read([&[LONG][..], &u64::MAX.to_be_bytes(), b"few"].concat(), 1000);
        assert_eq!(first.unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
    }
}
