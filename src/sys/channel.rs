//! `SOCK_SEQPACKET` pairs that carry whole messages and descriptors.

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::sys::socket::{
    AddressFamily, ControlMessage, MsgFlags, MultiHeaders, SockFlag, SockType, sendmmsg, sendmsg, socketpair,
};
use socket2::SockRef;

/// The protocol's longest message. It is repeated here so that `sys` imports no other module.
const MAX_MESSAGE: usize = 160 * 1024;
#[cfg(test)]
const _: () = assert!(MAX_MESSAGE == crate::protocol::MAX_MESSAGE);

/// Of a send buffer, what Linux keeps from a message.
const BUFFER_OVERHEAD: usize = 32;

/// One end of a pair. Whether a call waits is chosen for each call and never by `O_NONBLOCK`,
/// which every copy of the descriptor would share.
#[derive(Debug)]
pub struct Channel(OwnedFd);

#[derive(Debug)]
pub struct Received {
    /// 0 at end of file.
    pub length: usize,
    /// The message did not fit the buffer.
    pub truncated: bool,
    /// Fewer than were sent, if this process has run out of them.
    pub descriptors: Vec<OwnedFd>,
}

impl Channel {
    pub fn pair() -> io::Result<(Self, Self)> {
        let (left, right) =
            socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)?;
        // A message must fit the sender's buffer whole. The kernel doubles this, and caps it at `wmem_max`.
        for end in [&left, &right].map(SockRef::from) {
            if end.send_buffer_size().is_ok_and(|size| size < MAX_MESSAGE + BUFFER_OVERHEAD) {
                let _ = end.set_send_buffer_size(MAX_MESSAGE + BUFFER_OVERHEAD);
            }
        }
        Ok((Self(left), Self(right)))
    }

    /// Sends `parts` as one message, waiting for room.
    pub fn send(&self, parts: &[IoSlice<'_>], descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        self.send_with(parts, descriptors, MsgFlags::empty())
    }

    /// Fails with `WouldBlock` where `send` would wait.
    pub fn try_send(&self, parts: &[IoSlice<'_>], descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        self.send_with(parts, descriptors, MsgFlags::MSG_DONTWAIT)
    }

    /// Sends the first of `messages` in one call, without waiting. Returns how many, and leaves it to
    /// [`Self::try_send`] to find out what is wrong with the next.
    pub fn try_send_several(&self, messages: &[Vec<u8>]) -> usize {
        let slices: Vec<_> = messages.iter().map(|message| [IoSlice::new(message)]).collect();
        let mut headers = MultiHeaders::<()>::preallocate(slices.len(), None);
        let (addresses, flags) = (vec![None; slices.len()], MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL);
        sendmmsg(self.0.as_raw_fd(), &mut headers, &slices, addresses, [], flags).map_or(0, Iterator::count)
    }

    /// Waits for a message.
    pub fn receive(&self, buffer: &mut [u8]) -> io::Result<Received> {
        self.receive_with(buffer, 0)
    }

    /// `None` if no message is waiting.
    pub fn try_receive(&self, buffer: &mut [u8]) -> io::Result<Option<Received>> {
        match self.receive_with(buffer, libc::MSG_DONTWAIT) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
            other => other.map(Some),
        }
    }

    fn send_with(
        &self,
        parts: &[IoSlice<'_>],
        descriptors: &[BorrowedFd<'_>],
        flags: MsgFlags,
    ) -> io::Result<()> {
        let raw: Vec<RawFd> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
        let rights = [ControlMessage::ScmRights(&raw)];
        let control = if raw.is_empty() { &[][..] } else { &rights };
        loop {
            match sendmsg::<()>(self.0.as_raw_fd(), parts, control, flags | MsgFlags::MSG_NOSIGNAL, None) {
                Err(Errno::EINTR) => {}
                result => return Ok(result.map(drop)?),
            }
        }
    }

    fn receive_with(&self, buffer: &mut [u8], flags: libc::c_int) -> io::Result<Received> {
        // Aligned for `cmsghdr`, with room for four descriptors. The kernel closes any more.
        let mut control = [0u64; 4];
        let mut part = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        // SAFETY: `msghdr` is plain data, for which all zeros is valid.
        let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
        message.msg_iov = &raw mut part;
        message.msg_iovlen = 1;
        message.msg_control = control.as_mut_ptr().cast();
        message.msg_controllen = size_of_val(&control) as _;
        let length = loop {
            // SAFETY: `message` points at `buffer` and `control`, which outlive the call, with their real sizes.
            let result = unsafe {
                libc::recvmsg(self.0.as_raw_fd(), &raw mut message, flags | libc::MSG_CMSG_CLOEXEC)
            };
            match Errno::result(result) {
                // A peer that closes with messages unread causes one reset, ahead of what it last sent.
                Err(Errno::EINTR | Errno::ECONNRESET) => {}
                result => break result? as usize,
            }
        };
        // SAFETY: the kernel has just filled `control` with well-formed control messages, of which
        // only `SCM_RIGHTS` is enabled. Its descriptors are new in this process, so nothing else owns them.
        let descriptors = unsafe {
            match libc::CMSG_FIRSTHDR(&raw const message).as_ref() {
                Some(header)
                    if (header.cmsg_level, header.cmsg_type) == (libc::SOL_SOCKET, libc::SCM_RIGHTS) =>
                {
                    // The length is a `usize` in glibc and a `u32` in musl.
                    let length: usize = header.cmsg_len as _;
                    let count = (length - libc::CMSG_LEN(0) as usize) / size_of::<RawFd>();
                    let first = libc::CMSG_DATA(message.msg_control.cast()).cast::<RawFd>();
                    (0..count).map(|index| OwnedFd::from_raw_fd(first.add(index).read_unaligned())).collect()
                }
                _ => Vec::new(),
            }
        };
        Ok(Received { length, truncated: message.msg_flags & libc::MSG_TRUNC != 0, descriptors })
    }
}

impl From<OwnedFd> for Channel {
    fn from(descriptor: OwnedFd) -> Self {
        Self(descriptor)
    }
}

impl From<Channel> for OwnedFd {
    fn from(channel: Channel) -> Self {
        channel.0
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_arrives_whole_with_its_descriptors() {
        let (left, right) = Channel::pair().unwrap();
        let (kept, passed) = Channel::pair().unwrap();
        left.send(&[IoSlice::new(b"he"), IoSlice::new(b"llo")], &[passed.as_fd()]).unwrap();
        let mut buffer = [0; 8];
        let mut received = right.receive(&mut buffer).unwrap();
        assert_eq!(&buffer[..received.length], b"hello");
        Channel::from(received.descriptors.remove(0)).send(&[IoSlice::new(b"123456789")], &[]).unwrap();
        assert!(kept.receive(&mut buffer).unwrap().truncated);
        assert!(right.try_receive(&mut buffer).unwrap().is_none());
    }

    #[test]
    fn last_words_survive_a_peer_that_closes_with_messages_unread() {
        let (monitor, child) = Channel::pair().unwrap();
        monitor.send(&[IoSlice::new(b"boot")], &[]).unwrap();
        child.send(&[IoSlice::new(b"failed")], &[]).unwrap();
        drop(child);
        assert_eq!(monitor.receive(&mut [0; 8]).unwrap().length, 6);
        assert_eq!(monitor.receive(&mut [0; 8]).unwrap().length, 0);
    }
}
