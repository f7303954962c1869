//! Typed messages over a local socket, as one line of JSON each.

use std::io::Write;
use std::marker::PhantomData;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use rustix::buffer::spare_capacity;
use rustix::io::Errno;
use rustix::net::RecvFlags;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// One end of a conversation, which hears `In` and says `Out`.
pub struct Channel<In, Out> {
    socket: UnixStream,
    unread: Vec<u8>,
    /// How much of `unread` is known to hold no newline.
    searched: usize,
    is_closed: bool,
    messages: PhantomData<fn(Out) -> In>,
}

impl<In: DeserializeOwned, Out: Serialize> Channel<In, Out> {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket, unread: Vec::new(), searched: 0, is_closed: false, messages: PhantomData }
    }

    /// A peer that has gone is noticed by `receive`.
    pub fn send(&self, message: &Out) {
        self.send_line(&line_of(message));
    }

    /// For a message that goes to many, and is encoded once by [`line_of`].
    pub fn send_line(&self, line: &[u8]) {
        let _ = (&self.socket).write_all(line);
    }

    /// The next message, if a whole one has arrived. This never waits.
    pub fn receive(&mut self) -> Option<serde_json::Result<In>> {
        loop {
            // The `memchr` crate would first ask the CPU for its features, which is slow in a VM.
            if let Some(newline) = self.unread[self.searched..].iter().position(|b| *b == b'\n') {
                let end = std::mem::take(&mut self.searched) + newline;
                let message = serde_json::from_slice(&self.unread[..end]);
                self.unread.drain(..=end);
                return Some(message);
            }
            self.searched = self.unread.len();
            if self.is_closed {
                return None;
            }
            self.unread.reserve(1024);
            let room = spare_capacity(&mut self.unread);
            match rustix::net::recv(&self.socket, room, RecvFlags::DONTWAIT) {
                Ok((1.., _)) => {}
                Err(Errno::AGAIN) => return None,
                _ => self.is_closed = true,
            }
        }
    }

    /// The same conversation, gone on to another kind of message.
    pub fn hearing<Next>(self) -> Channel<Next, Out> {
        let Self { socket, unread, searched, is_closed, .. } = self;
        Channel { socket, unread, searched, is_closed, messages: PhantomData }
    }

    /// Whether `receive` has given its last message.
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Tells the peer that no more will come, even if a forked process shares the socket.
    pub fn finish_sending(&self) {
        let _ = self.socket.shutdown(Shutdown::Write);
    }
}

pub fn line_of(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("a message is plain data");
    line.push(b'\n');
    line
}

impl<In, Out> AsFd for Channel<In, Out> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
