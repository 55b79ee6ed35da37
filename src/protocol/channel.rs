//! The connection under the protocol: a socket in a private folder, or a named pipe on Windows.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use interprocess::local_socket::{GenericFilePath, Listener, ListenerOptions, Stream, prelude::*};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Event, strict};

/// The environment variable that gives a workload the address.
pub const ADDRESS_VARIABLE: &str = "STALLCHECK_CHANNEL";

/// The largest messages are profiles, at a few hundred kilobytes.
pub const MAX_MESSAGE_BYTES: u64 = 16 << 20;

#[cfg(unix)]
pub fn address(private_folder: &Path) -> String {
    private_folder.join("channel").to_string_lossy().into_owned()
}

#[cfg(windows)]
pub fn address(private_folder: &Path) -> String {
    format!(r"\\.\pipe\{}", private_folder.file_name().unwrap_or_default().to_string_lossy())
}

/// Only this user can connect: on Unix the private folder sees to that.
pub fn listen(address: &str) -> io::Result<Listener> {
    let options = ListenerOptions::new().name(address.to_fs_name::<GenericFilePath>()?);
    #[cfg(windows)]
    let options = {
        use interprocess::os::windows::{local_socket::ListenerOptionsExt, security_descriptor::SecurityDescriptor};
        options.security_descriptor(SecurityDescriptor::deserialize(widestring::u16cstr!("D:P(A;;GA;;;OW)"))?)
    };
    options.create_sync()
}

/// Connects a process of the workload to its supervisor, and says hello.
pub fn connect() -> Result<(Sender, Receiver)> {
    let address = std::env::var(ADDRESS_VARIABLE).context("this command is for stallcheck's own use")?;
    let stream = Stream::connect(address.as_str().to_fs_name::<GenericFilePath>()?)
        .with_context(|| format!("cannot reach the supervisor at {address}"))?;
    let (sender, receiver) = split(stream);
    sender.send(&Event::Hello { pid: std::process::id() })?;
    Ok((sender, receiver))
}

pub fn split(stream: Stream) -> (Sender, Receiver) {
    let stream = Arc::new(stream);
    (Sender(stream.clone()), Receiver(BufReader::new(SharedStream(stream))))
}

/// The writing end. Threads that send need a connection each, or a lock.
pub struct Sender(Arc<Stream>);

impl Sender {
    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        (&*self.0).write_all(&line)
    }
}

pub struct Receiver(BufReader<SharedStream>);

impl Receiver {
    /// The next message, or `None` once the other end has gone.
    pub fn receive<T: Serialize + DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let message = read_message(&mut self.0)?.map(strict::parse);
        message.transpose().map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
    }
}

struct SharedStream(Arc<Stream>);

impl Read for SharedStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self.0).read(buffer)
    }
}

/// Reads one line. A line cut short means that the sender was killed, which is no error.
pub fn read_message<T: DeserializeOwned>(reader: &mut impl BufRead) -> io::Result<Option<T>> {
    let mut line = Vec::new();
    reader.take(MAX_MESSAGE_BYTES).read_until(b'\n', &mut line)?;
    match line.last() {
        Some(b'\n') => {
            serde_json::from_slice(&line).map(Some).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
        }
        _ if line.len() as u64 == MAX_MESSAGE_BYTES => {
            Err(io::Error::new(io::ErrorKind::InvalidData, "a message is longer than 16 MB"))
        }
        _ => Ok(None),
    }
}
