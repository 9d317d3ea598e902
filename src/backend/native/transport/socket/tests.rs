//! Real sockets on loopback, with threads as ranks.

use std::io::Write;
use std::net::Ipv4Addr;

use socket2::SockRef;

use super::frame::Header;
use super::record::Record;
use super::*;
use crate::backend::native::schedule::Chooser;
use crate::backend::native::schedule::simulation::{Oracle, algorithms, cases};
use crate::model::{Case, Collective};

const PATIENCE: Duration = Duration::from_secs(60);

type Sockets = Vec<Option<TcpStream>>;

fn on_threads<T: Send, R: Send>(ranks: Vec<T>, work: impl Fn(usize, T) -> R + Sync) -> Vec<R> {
    std::thread::scope(|scope| {
        let work = &work;
        let start = |(rank, each)| scope.spawn(move || work(rank, each));
        let threads: Vec<_> = ranks.into_iter().enumerate().map(start).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn listen(ranks: usize) -> (Vec<Listener>, Vec<Vec<u8>>) {
    let bind = |_| Listener::bind(Ipv4Addr::LOCALHOST.into(), ranks).unwrap();
    let listeners: Vec<_> = (0..ranks).map(bind).collect();
    let records = listeners.iter().map(Listener::record).collect();
    (listeners, records)
}

fn connect((listeners, records): (Vec<Listener>, Vec<Vec<u8>>)) -> Vec<Sockets> {
    on_threads(listeners, |rank, each| each.connect(rank, &records, PATIENCE, &Progress::default()).unwrap())
}

fn mesh(rank: usize, sockets: Sockets, protocol: Protocol) -> Mesh {
    Mesh::new(
        rank,
        sockets,
        protocol,
        Waiting { progress: Arc::default(), spins: false, timeout: Some(PATIENCE) },
    )
}

fn run_all(world: Vec<Sockets>, protocol: Protocol, cases: &[Case]) {
    let oracles: Vec<_> = cases.iter().map(Oracle::new).collect();
    on_threads(world, |rank, sockets| {
        let mut mesh = mesh(rank, sockets, protocol);
        for (case, oracle) in cases.iter().zip(&oracles) {
            let choosers = match protocol {
                Protocol::Gloo => vec![Chooser::Gloo],
                Protocol::Eager => algorithms(case).collect(),
            };
            for chooser in choosers {
                let mut schedule = chooser.schedule(case, rank).unwrap();
                let mut memory = mesh.prepare(&mut schedule, Pages::Normal).unwrap();
                oracle.load(rank, &mut memory);
                mesh.run(&schedule, &mut memory).unwrap();
                assert!(oracle.is_right(rank, &memory), "{chooser:?}: {case} {}", case.placement);
            }
        }
    });
}

#[test]
fn every_schedule_runs_over_sockets() {
    for protocol in [Protocol::Gloo, Protocol::Eager] {
        for ranks in [1, 2, 3, 4, 7] {
            run_all(connect(listen(ranks)), protocol, &[cases(ranks, 1), cases(ranks, 301)].concat());
        }
    }
}

#[test]
fn messages_far_larger_than_the_socket_buffers_arrive_whole() {
    for (protocol, ranks) in [(Protocol::Gloo, 2), (Protocol::Gloo, 3), (Protocol::Eager, 2)] {
        let world = connect(listen(ranks));
        for socket in world.iter().flatten().flatten() {
            SockRef::from(socket).set_send_buffer_size(50_001).unwrap();
        }
        run_all(world, protocol, &cases(ranks, 70_001));
    }
}

#[test]
fn stray_connections_are_not_taken_for_ranks() {
    let (listeners, records) = listen(3);
    let mut strays = Vec::new();
    for record in &records {
        for bytes in [&b""[..], b"abc", b"GET / HTTP/1.1\r\n\r\n", &[0; 8], &1_u64.to_le_bytes()] {
            let mut stray = TcpStream::connect(Record::decode(record, 3).unwrap().address).unwrap();
            stray.write_all(bytes).unwrap();
            strays.push(stray);
        }
    }
    run_all(connect((listeners, records)), Protocol::Gloo, &cases(3, 5));
}

/// Rank 0 of two, and the bare socket of rank 1.
fn lone_rank(protocol: Protocol) -> (Mesh, TcpStream) {
    let mut world = connect(listen(2));
    let peer = world[1][0].take().unwrap();
    (mesh(0, world.swap_remove(0), protocol), peer)
}

fn failed_all_to_all(mesh: &mut Mesh) -> Error {
    let schedule = Chooser::Gloo.schedule(&Case::new(Collective::AllToAll, 2, 4), 0).unwrap();
    mesh.run(&schedule, &mut vec![0; schedule.bytes]).unwrap_err()
}

#[test]
fn a_closed_or_silent_peer_is_blamed_and_a_cancelled_wait_ends() {
    for protocol in [Protocol::Gloo, Protocol::Eager] {
        let (mut mesh, _) = lone_rank(protocol);
        assert_eq!(failed_all_to_all(&mut mesh), broken(1, "it closed the connection"));

        let (mut mesh, _silent) = lone_rank(protocol);
        mesh.waiting.timeout = Some(Duration::from_millis(1));
        assert_eq!(failed_all_to_all(&mut mesh).peer, Some(1));

        let (mut mesh, _silent) = lone_rank(protocol);
        mesh.waiting.spins = true;
        mesh.waiting.progress.cancel();
        assert_eq!(failed_all_to_all(&mut mesh), cancelled());
    }
}

#[test]
fn frames_that_do_not_fit_the_call_are_errors() {
    let frame = |opcode, slot, length| Header { opcode, slot, length }.encode();
    for (bytes, cause) in [
        ([0xFF; 48], "not a Gloo frame"),
        (frame(Opcode::ReceiveReady, 8 << 56, 20), "20 bytes where this rank's has 16"),
        (frame(Opcode::Data, 8 << 56, 12), "12 bytes where this rank's has 16"),
        (frame(Opcode::Data, 7 << 56, 16), "not asked for"),
    ] {
        let (mut mesh, mut peer) = lone_rank(Protocol::Gloo);
        peer.write_all(&bytes).unwrap();
        let error = failed_all_to_all(&mut mesh);
        assert!(error.peer == Some(1) && error.message.contains(cause), "{error}");
    }
}

#[test]
fn random_frames_never_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    let schedule = Chooser::Gloo.schedule(&Case::new(Collective::AllReduce, 2, 8), 0).unwrap();
    for _ in 0..200 {
        let (mut mesh, mut peer) = lone_rank(Protocol::Gloo);
        mesh.waiting.timeout = Some(Duration::from_nanos(1));
        let mut bytes = Vec::new();
        for _ in 0..random.usize(..12) {
            let opcode = random.choice([Opcode::Data, Opcode::SendReady, Opcode::ReceiveReady]).unwrap();
            let length = if random.u8(..) < 10 { random.usize(..) } else { 8 };
            bytes.extend(Header { opcode, slot: 4 << 56, length }.encode());
            bytes.extend(vec![1; if opcode == Opcode::Data { 8 } else { 0 }]);
        }
        peer.write_all(&bytes[..random.usize(..=bytes.len())]).unwrap();
        peer.shutdown(std::net::Shutdown::Write).unwrap();
        mesh.waiting.spins = true;
        if let Err(error) = mesh.run(&schedule, &mut [0; 32]) {
            assert_eq!(error.peer, Some(1));
        }
    }
}
