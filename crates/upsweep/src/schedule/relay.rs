//! A carry that passes from one thread's window of steps to the next thread's.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard};

use super::pool;

/// Windows are numbered by their tickets. Those rise, so a thread only waits for a window that
/// another is already working on.
#[repr(align(128))]
pub struct Relay<C> {
    turn: AtomicUsize,
    carry: Mutex<C>,
}

impl<C> Relay<C> {
    pub fn new(carry: C) -> Self {
        Self { turn: AtomicUsize::new(0), carry: Mutex::new(carry) }
    }

    pub fn turn(&self, window: usize) -> Turn<'_, C> {
        Turn { relay: self, window }
    }

    /// The carry, whoever's turn it is.
    pub fn lock(&self) -> MutexGuard<'_, C> {
        self.carry.lock().unwrap()
    }
}

/// A window's place in a [`Relay`]. Dropping it lets the next window go, even after a failure.
pub struct Turn<'a, C> {
    relay: &'a Relay<C>,
    window: usize,
}

impl<'a, C> Turn<'a, C> {
    pub fn wait(&self) -> MutexGuard<'a, C> {
        pool::wait_for(|| (self.relay.turn.load(Ordering::Acquire) >= self.window).then_some(()));
        self.relay.lock()
    }
}

impl<C> Drop for Turn<'_, C> {
    fn drop(&mut self) {
        self.relay.turn.fetch_max(self.window + 1, Ordering::Release);
    }
}
