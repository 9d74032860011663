//! Requests about hosts' names, addresses and sockets. They take no simulated time.

mod network;
mod table;

use verbsim_dropin::protocol::net::{AddressOf, Bound, NameOf, Names, OwnHost, Place, Route};
use verbsim_verbs::{Errno, Error, Result};

pub(crate) use self::network::Network;
use self::network::View;
use super::{Call, Serve};

dispatch!(OwnHost, AddressOf, NameOf, Place, Bound, Route, Names);

fn view<'a>(call: &Call<'a>) -> View<'a> {
    View { all: call.machine().interfaces(), own: &call.process.host }
}

fn refusal(errno: Errno) -> Error {
    Error::new(errno, "a socket cannot have that address")
}

impl Serve for OwnHost {
    fn serve(self, call: &Call<'_>) -> Result<Self::Reply> {
        Ok(view(call).describe())
    }
}

impl Serve for AddressOf<'_> {
    fn serve(self, call: &Call<'_>) -> Result<Self::Reply> {
        Ok(view(call).address_of(self.name))
    }
}

impl Serve for NameOf {
    fn serve(self, call: &Call<'_>) -> Result<Self::Reply> {
        Ok(view(call).name_of(self.ip))
    }
}

impl Serve for Place {
    fn serve(self, call: &Call<'_>) -> Result<Self::Reply> {
        call.run.network.place(&view(call), self).map_err(refusal)
    }
}

impl Serve for Bound {
    fn serve(self, call: &Call<'_>) -> Result<()> {
        call.run.network.bound(self).map_err(refusal)
    }
}

impl Serve for Route {
    fn serve(self, call: &Call<'_>) -> Result<Self::Reply> {
        call.run.network.route(&view(call), self).map_err(refusal)
    }
}

impl Serve for Names {
    fn serve(self, call: &Call<'_>) -> Result<Self::Reply> {
        Ok(call.run.network.names(self))
    }
}
