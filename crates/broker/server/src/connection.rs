//! One client's requests, answered in order.

use std::net::{Shutdown, TcpStream};
use std::thread::{self, Scope};

use crossbeam_channel::{Receiver, Sender};

use crate::api::{self, Deferred, Peer, Reply};
use crate::broker::BrokerState;
use crate::wire::{FrameReader, ResponseStream, ServeError};

/// How many produce requests may be appended and still waiting for their sync.
const MAX_DEFERRED: usize = 64;

pub(crate) fn serve(broker: &BrokerState, stream: &TcpStream) {
    let (Ok(remote), Ok(local)) = (stream.peer_addr(), stream.local_addr()) else {
        return;
    };
    let peer = Peer { remote, local };
    match thread::scope(|scope| serve_requests(broker, stream, &peer, scope)) {
        Ok(()) => {}
        Err(ServeError::Io(error)) => tracing::debug!("lost the connection from {remote}: {error}"),
        Err(error) => tracing::warn!("closed the connection from {remote}: {error}"),
    }
}

fn serve_requests<'scope>(
    broker: &'scope BrokerState,
    stream: &'scope TcpStream,
    peer: &Peer,
    scope: &'scope Scope<'scope, '_>,
) -> Result<(), ServeError> {
    stream.set_nodelay(true)?;
    let mut frames = FrameReader::new(stream, &broker.frame_limits)?;
    let output = ResponseStream::new(stream, &broker.frame_limits)?;
    let mut responder: Option<Responder> = None;
    while let Some(frame) = frames.next()? {
        let request = api::RawRequest::parse(frame)?;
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
                None => responder
                    .insert(Responder::start(broker, stream, output, scope)?)
                    .push(deferred),
            },
        }
    }
    Ok(())
}

enum ResponderJob {
    Respond(Deferred),
    /// Dropped once all before it are answered.
    Drain(#[expect(dead_code)] Sender<()>),
}

/// Waits for syncs and answers, while the connection's own thread appends the next requests.
/// One sync then covers them all.
struct Responder {
    jobs: Sender<ResponderJob>,
    is_drained: bool,
}

impl Responder {
    fn start<'scope>(
        broker: &'scope BrokerState,
        stream: &'scope TcpStream,
        output: ResponseStream<'scope>,
        scope: &'scope Scope<'scope, '_>,
    ) -> Result<Self, ServeError> {
        let (jobs, queue) = crossbeam_channel::bounded(MAX_DEFERRED);
        thread::Builder::new()
            .name("broker-answer".to_owned())
            .spawn_scoped(scope, move || respond(broker, stream, output, queue))?;
        Ok(Self {
            jobs,
            is_drained: true,
        })
    }

    fn push(&mut self, deferred: Deferred) {
        self.is_drained = false;
        self.jobs.send(ResponderJob::Respond(deferred)).ok();
    }

    fn drain(&mut self) {
        if !self.is_drained {
            self.is_drained = true;
            let (reached, wait) = crossbeam_channel::bounded(0);
            self.jobs.send(ResponderJob::Drain(reached)).ok();
            wait.recv().ok();
        }
    }
}

/// Even with the client gone, every append is synced, or consumers would never see it.
fn respond(
    broker: &BrokerState,
    stream: &TcpStream,
    output: ResponseStream,
    queue: Receiver<ResponderJob>,
) {
    for job in queue {
        let ResponderJob::Respond(deferred) = job else {
            continue;
        };
        let sent = deferred(broker).and_then(|response| output.send(&response));
        if let Err(error) = sent {
            tracing::debug!("closing a producer's connection: {error}");
            stream.shutdown(Shutdown::Both).ok();
        }
    }
}
