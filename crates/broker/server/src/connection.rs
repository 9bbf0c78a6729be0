//! One client's requests, answered in order.

use std::net::{Shutdown, TcpStream};
use std::thread::{self, Scope};

use crossbeam_channel::{Receiver, Sender};

use crate::api::{self, Deferred, Peer, Reply};
use crate::broker::Broker;
use crate::wire::{Fault, FrameReader, Output};

/// How many produce requests may be appended and still waiting for their sync.
const MAX_DEFERRED: usize = 64;

pub(crate) fn serve(broker: &Broker, stream: &TcpStream) {
    let (Ok(remote), Ok(local)) = (stream.peer_addr(), stream.local_addr()) else {
        return;
    };
    let peer = Peer { remote, local };
    match thread::scope(|scope| converse(broker, stream, &peer, scope)) {
        Ok(()) => {}
        Err(Fault::Io(error)) => tracing::debug!("lost the connection from {remote}: {error}"),
        Err(fault) => tracing::warn!("closed the connection from {remote}: {fault}"),
    }
}

fn converse<'scope>(
    broker: &'scope Broker,
    stream: &'scope TcpStream,
    peer: &Peer,
    scope: &'scope Scope<'scope, '_>,
) -> Result<(), Fault> {
    stream.set_nodelay(true)?;
    let mut frames = FrameReader::new(stream, &broker.frame_limits)?;
    let output = Output::new(stream, &broker.frame_limits)?;
    let mut responder: Option<Responder> = None;
    while let Some(frame) = frames.next()? {
        let request = api::Incoming::parse(frame)?;
        // Only produce requests overlap. Any other sees the effects of all before it.
        if let Some(responder) = &mut responder
            && !request.is_produce()
        {
            responder.drain();
        }
        match api::dispatch(request, broker, peer)? {
            Reply::Now(response) => output.send(&response)?,
            Reply::Fetched(response) => response.send(output)?,
            Reply::AfterSync(deferred) => match &mut responder {
                Some(responder) => responder.push(deferred),
                None => responder.insert(Responder::start(broker, stream, output, scope)?).push(deferred),
            },
        }
    }
    Ok(())
}

enum Job {
    Answer(Deferred),
    /// Dropped once all before it are answered.
    Drain(#[expect(dead_code)] Sender<()>),
}

/// Waits for syncs and answers, while the connection's own thread appends the next requests.
/// One sync then covers them all.
struct Responder {
    jobs: Sender<Job>,
    is_drained: bool,
}

impl Responder {
    fn start<'scope>(
        broker: &'scope Broker,
        stream: &'scope TcpStream,
        output: Output<'scope>,
        scope: &'scope Scope<'scope, '_>,
    ) -> Result<Self, Fault> {
        let (jobs, queue) = crossbeam_channel::bounded(MAX_DEFERRED);
        thread::Builder::new()
            .name("broker-answer".to_owned())
            .spawn_scoped(scope, move || respond(broker, stream, output, queue))?;
        Ok(Self { jobs, is_drained: true })
    }

    fn push(&mut self, deferred: Deferred) {
        self.is_drained = false;
        self.jobs.send(Job::Answer(deferred)).ok();
    }

    fn drain(&mut self) {
        if !self.is_drained {
            self.is_drained = true;
            let (reached, wait) = crossbeam_channel::bounded(0);
            self.jobs.send(Job::Drain(reached)).ok();
            wait.recv().ok();
        }
    }
}

/// Even with the client gone, every append is synced, or consumers would never see it.
fn respond(broker: &Broker, stream: &TcpStream, output: Output, queue: Receiver<Job>) {
    for job in queue {
        let Job::Answer(deferred) = job else { continue };
        let sent = deferred(broker).and_then(|response| output.send(&response));
        if let Err(fault) = sent {
            tracing::debug!("closing a producer's connection: {fault}");
            stream.shutdown(Shutdown::Both).ok();
        }
    }
}
