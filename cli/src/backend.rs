//! The options that choose between the simulator and real devices.

use std::str::FromStr;

use verbsim_verbs::Context;

use crate::exit::Stop;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Backend {
    /// The simulator
    Sim,
    /// Real devices, through libibverbs and librdmacm
    Ibverbs,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Backend")]
pub struct BackendArgs {
    /// Where to run
    #[arg(long, value_enum, default_value = "sim")]
    backend: Backend,
    /// The real device [default: the first with an active port]. Repeat it to give each end its own
    #[arg(long = "device", value_name = "NAME[:PORT]")]
    pub devices: Vec<DeviceArg>,
    /// The real port's GID [default: RoCEv2 and routable, if there is one]
    #[arg(long, value_name = "N", value_parser = crate::values::whole::<u8>)]
    pub gid_index: Option<u8>,
}

#[derive(Debug, Clone)]
pub struct DeviceArg {
    pub name: String,
    pub port: Option<u8>,
}

impl FromStr for DeviceArg {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some((name, port)) = text.rsplit_once(':') else {
            return Ok(Self { name: text.into(), port: None });
        };
        match port.parse() {
            Ok(port @ 1..) => Ok(Self { name: name.into(), port: Some(port) }),
            _ => Err(format!("the port \"{port}\" is not a number from 1 to 255")),
        }
    }
}

impl BackendArgs {
    /// The chosen backend, once the other options are known to suit it.
    pub fn backend(&self) -> Result<Backend, Stop> {
        if self.backend == Backend::Sim && (!self.devices.is_empty() || self.gid_index.is_some()) {
            let message = "--device and --gid-index choose real devices; add --backend ibverbs";
            return Err(Stop::Usage(message.into()));
        }
        Ok(self.backend)
    }

    /// Opens the real device of the `nth` end, from 0. Ends take the listed devices in turn.
    #[cfg(feature = "ibverbs")]
    pub fn open(&self, nth: usize) -> Result<Context, Stop> {
        use verbsim_verbs::ibverbs::Options;
        let device = self.devices.iter().cycle().nth(nth);
        let options = device.into_iter().fold(Options::new(), |options, it| {
            it.port.into_iter().fold(options.device(&it.name), Options::port)
        });
        Ok(self.gid_index.into_iter().fold(options, Options::gid_index).open()?)
    }

    #[cfg(not(feature = "ibverbs"))]
    pub fn open(&self, _nth: usize) -> Result<Context, Stop> {
        let message = "this build has no ibverbs backend; build it with the feature `ibverbs`";
        Err(Stop::Environment(message.into()))
    }
}
