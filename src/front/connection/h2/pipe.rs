//! What the `h2` crate takes for its socket, and for its runtime. It needs neither: the connection polls it in each turn.

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// Frames gather up to this, so that many responses share a write.
const MOST_OUTPUT: usize = 64 * 1024;

#[derive(Default)]
pub struct Buffers {
    pub input: Vec<u8>,
    /// How much of the input the crate has taken.
    taken: usize,
    pub output: Vec<u8>,
    /// The crate had more to write.
    pub was_full: bool,
}

#[derive(Clone, Default)]
pub struct Pipe(pub Rc<RefCell<Buffers>>);

/// Notes that the crate wants to be polled again.
#[derive(Default)]
pub struct Alarm(AtomicBool);

impl Alarm {
    pub fn take(&self) -> bool {
        self.0.swap(false, Relaxed)
    }
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

impl AsyncRead for Pipe {
    fn poll_read(self: Pin<&mut Self>, _: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let Buffers { input, taken, .. } = &mut *self.0.borrow_mut();
        let length = out.remaining().min(input.len() - *taken);
        if input.is_empty() {
            return Poll::Pending;
        }
        out.put_slice(&input[*taken..][..length]);
        *taken += length;
        if *taken == input.len() {
            *input = Vec::new();
            *taken = 0;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Pipe {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let buffers = &mut *self.0.borrow_mut();
        if buffers.output.len() >= MOST_OUTPUT {
            buffers.was_full = true;
            return Poll::Pending;
        }
        buffers.output.extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
