//! The thread that makes and ends connections while the program does other things, as librdmacm's
//! does. It lives for as long as the process has an rsocket.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::linux::{Bell, POLLIN, PollFd, poll};
use super::table;
use crate::prelude::*;

unsafe extern "C" {
    fn pthread_create(
        thread: *mut usize,
        attr: *const c_void,
        start: extern "C" fn(*mut c_void) -> *mut c_void,
        argument: *mut c_void,
    ) -> c_int;
    fn pthread_detach(thread: usize) -> c_int;
}

/// What wakes the thread, and the generation of the process in which it runs.
type Service = Option<(Arc<Bell>, usize)>;

fn service() -> MutexGuard<'static, Service> {
    static SERVICE: Mutex<Service> = Mutex::new(None);
    SERVICE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Has the thread look at the sockets anew, and starts it if need be.
pub fn notify() -> Result<(), Errno> {
    let mut service = service();
    if let Some((bell, _)) = service.as_ref().filter(|it| it.1 == link::generation()) {
        bell.ring();
    } else if !table::own().is_empty() {
        let (bell, mut thread) = (Arc::new(Bell::new()?), 0);
        // The program's signals are not for this thread.
        let mask = sys::hold_signals();
        // SAFETY: there is room for the thread's id.
        let status = unsafe { pthread_create(&mut thread, ptr::null(), run, ptr::null_mut()) };
        sys::set_signal_mask(mask);
        if status != 0 {
            return Err(status);
        }
        // SAFETY: the thread is new.
        unsafe { pthread_detach(thread) };
        *service = Some((bell, link::generation()));
    }
    Ok(())
}

extern "C" fn run(_: *mut c_void) -> *mut c_void {
    while serve_once().is_some() {}
    ptr::null_mut()
}

fn serve_once() -> Option<()> {
    let (bell, sockets) = {
        let mut service = service();
        let bell = service.as_ref()?.0.clone();
        bell.silence();
        let sockets = table::own();
        service.take_if(|_| sockets.is_empty()).is_none().then_some((bell, sockets))?
    };
    let probes = sockets.iter().filter_map(|(_, it)| it.with(|it| Ok(it.keep_alive())).ok()?);
    let timeout = probes.min().map_or(-1, |wait| wait.as_millis().min(1 << 30) as c_int + 1);
    let channels = sockets.iter().map(|(fd, _)| PollFd::new(*fd, POLLIN));
    let mut fds: Vec<_> = channels.chain([bell.watched()]).collect();
    let _ = poll(&mut fds, timeout);
    for ((fd, shared), polled) in sockets.iter().zip(fds) {
        match polled.revents {
            0 => {}
            POLLIN => {
                _ = shared.with(|socket| {
                    socket.handle_events();
                    Ok(())
                })
            }
            // It is gone, perhaps by `close`, which the table does not hear of.
            _ => table::forget(*fd, shared),
        }
    }
    Some(())
}
