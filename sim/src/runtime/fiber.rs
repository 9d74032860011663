//! Stackful coroutines, on which ordinary blocking code runs as a simulated thread.
#![allow(unsafe_code)]

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe};
use std::ptr::NonNull;
use std::rc::Rc;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};

use crate::Stack;
use crate::world::backtrace;

/// Address space only: pages cost nothing until they are touched.
const STACK_SIZE: usize = 2 << 20;
const MOST_SPARE_STACKS: usize = 64;

thread_local! {
    /// Mapping a stack costs ten times as much as a small simulation.
    static SPARE_STACKS: RefCell<Vec<DefaultStack>> = const { RefCell::new(Vec::new()) };
    static INSPECTED: Cell<Option<Stack>> = const { Cell::new(None) };
}

enum Order {
    Run,
    /// It leaves its stack in `INSPECTED`, and stays where it is.
    Inspect,
    Unwind,
}

/// What a killed fiber unwinds with.
struct Killed;

/// The way back from whichever of a simulation's fibers is running.
#[derive(Clone, Default)]
pub(super) struct Exit(Rc<Cell<Option<YielderPointer>>>);

type YielderPointer = NonNull<Yielder<Order, ()>>;

impl Exit {
    #[inline]
    pub fn is_open(&self) -> bool {
        self.0.get().is_some()
    }

    /// Suspends the running fiber. If that is killed meanwhile, this call unwinds.
    #[inline]
    pub fn suspend(&self) {
        let Some(yielder) = self.0.take() else { return };
        // SAFETY: a fiber stores its yielder here only while it runs, and `resume` clears it after.
        // The yielder lives as long as the fiber's body.
        let out = unsafe { yielder.as_ref() };
        let mut order = out.suspend(());
        while let Order::Inspect = order {
            crate::seldom(|| INSPECTED.set(Some(backtrace::capture())));
            order = out.suspend(());
        }
        self.0.set(Some(yielder));
        if let Order::Unwind = order {
            panic::resume_unwind(Box::new(Killed));
        }
    }
}

pub(super) struct Fiber<T: 'static>(Coroutine<Order, (), Result<T, Box<dyn Any + Send>>>);

pub(super) enum Outcome<T: 'static> {
    Suspended(Fiber<T>),
    Returned(T),
    Panicked(String),
}

impl<T> Fiber<T> {
    /// The body is boxed because a large closure does not fit a coroutine's first frame.
    pub fn new(exit: &Exit, body: Box<dyn FnOnce() -> T>) -> std::io::Result<Self> {
        let spare = SPARE_STACKS.try_with(|spare| spare.borrow_mut().pop()).ok().flatten();
        let stack = spare.map_or_else(|| DefaultStack::new(STACK_SIZE), Ok)?;
        let exit = exit.clone();
        Ok(Self(Coroutine::with_stack(stack, move |yielder, _| {
            exit.0.set(Some(yielder.into()));
            panic::catch_unwind(AssertUnwindSafe(body))
        })))
    }

    #[inline]
    pub fn resume(self, exit: &Exit) -> Outcome<T> {
        self.order(exit, Order::Run)
    }

    /// Where it is suspended, unless it has yet to start.
    pub fn inspect(&mut self) -> Option<Stack> {
        self.0.started().then(|| self.0.resume(Order::Inspect));
        INSPECTED.take()
    }

    /// Unwinds its stack. One that cannot unwind, or catches the unwinding and blocks again, leaks.
    pub fn kill(mut self, exit: &Exit) {
        if !self.0.started() {
            self.0.force_unwind();
            self.recycle();
        } else if !cfg!(panic = "unwind") {
            std::mem::forget(self);
        } else if let Outcome::Suspended(fiber) = self.order(exit, Order::Unwind) {
            std::mem::forget(fiber);
        }
    }

    #[inline]
    fn order(mut self, exit: &Exit, order: Order) -> Outcome<T> {
        let result = self.0.resume(order);
        exit.0.set(None);
        let CoroutineResult::Return(result) = result else { return Outcome::Suspended(self) };
        self.recycle();
        result.map_or_else(|payload| Outcome::Panicked(panic_message(&*payload)), Outcome::Returned)
    }

    fn recycle(self) {
        let stack = self.0.into_stack();
        let _ = SPARE_STACKS.try_with(|spare| {
            let mut spare = spare.borrow_mut();
            if spare.len() < MOST_SPARE_STACKS {
                spare.push(stack);
            }
        });
    }
}

fn panic_message(payload: &(dyn Any + Send)) -> String {
    let text = payload.downcast_ref::<&str>().copied();
    text.or(payload.downcast_ref::<String>().map(String::as_str))
        .unwrap_or("a value that is not text")
        .into()
}
