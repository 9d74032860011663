//! Why a participant could not go on.

use verbsim_exec::ExecError;
use verbsim_transports::Error;
use verbsim_verbs::WcStatus;

use crate::Outcome;

#[derive(Debug)]
pub(crate) struct Failure {
    pub outcome: Outcome,
    pub cause: String,
    /// The machine is at fault, as with a low limit on locked memory.
    pub is_environment: bool,
}

impl Failure {
    pub fn other(cause: impl Into<String>) -> Self {
        Self { outcome: Outcome::Failed, cause: cause.into(), is_environment: false }
    }

    /// Whether it is how a failure at the other end looks from this one.
    pub(super) fn may_be_an_echo(&self) -> bool {
        matches!(self.outcome, Outcome::Disconnected | Outcome::Rejected)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let outcome = match &error {
            Error::Completion(WcStatus::RetryExceeded) => Outcome::RetryExceeded,
            Error::Completion(WcStatus::RnrRetryExceeded) => Outcome::RnrRetryExceeded,
            Error::Completion(_) | Error::Async(_) | Error::DeviceRemoved => Outcome::DeviceError,
            Error::Rejected { .. } => Outcome::Rejected,
            Error::Unreachable(_) => Outcome::Unreachable,
            Error::Disconnected => Outcome::Disconnected,
            Error::MessageTooLarge { .. } => Outcome::MessageTooLarge,
            Error::MtuTooSmall { .. } => Outcome::MtuTooSmall,
            Error::Call(_) => Outcome::CallFailed,
            _ => Outcome::Failed,
        };
        let is_environment = matches!(&error, Error::Call(error) if error.is_environment());
        Self { outcome, cause: error.to_string(), is_environment }
    }
}

impl From<verbsim_verbs::Error> for Failure {
    fn from(error: verbsim_verbs::Error) -> Self {
        Error::from(error).into()
    }
}

impl From<ExecError> for Failure {
    fn from(error: ExecError) -> Self {
        let is_environment = matches!(error, ExecError::Environment(_));
        Self { is_environment, ..Self::other(error.to_string()) }
    }
}

/// Whether a transport took a message. If it did not, an event will say when to try again, or why
/// not to.
pub(super) fn accepted<T>(attempt: Result<T, Error>) -> Result<bool, Failure> {
    match attempt {
        Ok(_) => Ok(true),
        Err(Error::WouldBlock | Error::NotConnected | Error::Closed) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// A connection that closes while its workload runs has failed, however politely it closed.
pub(super) fn closed(reason: Result<(), Error>) -> Failure {
    reason.err().unwrap_or(Error::Disconnected).into()
}
