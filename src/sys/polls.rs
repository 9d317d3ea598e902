//! Keeps a library's messages moving while its thread waits for something else.
//!
//! A call to MPI or UCC may return with its last message still queued inside the library, as when the
//! connection to that peer is new. Only another call sends it. A rank that then slept until its peer
//! spoke on the control channel would wait for ever.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

thread_local! {
    static POLLS: RefCell<Vec<Weak<dyn Fn()>>> = const { RefCell::new(Vec::new()) };
}

/// While this lives, [`poll_libraries`] makes its call, on this thread only.
pub struct Poll {
    _call: Rc<dyn Fn()>,
}

impl Poll {
    pub fn register(call: impl Fn() + 'static) -> Self {
        let call: Rc<dyn Fn()> = Rc::new(call);
        POLLS.with_borrow_mut(|polls| polls.push(Rc::downgrade(&call)));
        Self { _call: call }
    }
}

/// Polls each of this thread's libraries once, and returns whether it has any.
pub fn poll_libraries() -> bool {
    let live = POLLS.with_borrow(|polls| Vec::from_iter(polls.iter().filter_map(Weak::upgrade)));
    live.iter().for_each(|call| call());
    !live.is_empty()
}
