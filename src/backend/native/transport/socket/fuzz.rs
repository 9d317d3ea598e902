//! Plays a peer that sends any bytes, in pieces, to a rank in the middle of an all_reduce.

use std::convert::Infallible;

use super::Protocol;
use super::frame::next_slot;
use super::incoming::Incoming;
use super::outgoing::Outgoing;
use super::record::Record;
use crate::backend::native::schedule::Chooser;
use crate::model::{Case, Collective};

pub fn gloo(bytes: &[u8]) {
    let _ = Record::decode(bytes, 2);
    if let [piece, count, stream @ ..] = bytes {
        let _ = all_reduce(usize::from(*count), usize::from(*piece) + 1, stream);
    }
}

fn all_reduce(count: usize, piece: usize, mut stream: &[u8]) -> Result<(), String> {
    let schedule = Chooser::Gloo.schedule(&Case::new(Collective::AllReduce, 2, count), 0);
    let schedule = schedule.map_err(|error| error.message)?;
    let mut words = vec![0u64; schedule.bytes.div_ceil(8)];
    let memory = bytemuck::cast_slice_mut(&mut words);
    let (mut outgoing, mut incoming) = (Outgoing::new(Protocol::Gloo), Incoming::new(Protocol::Gloo, 256));
    let slot = next_slot(Collective::AllReduce, &mut 0);
    schedule.receives.iter().for_each(|_| incoming.announce(slot));
    for round in schedule.rounds() {
        round.sends.iter().try_for_each(|send| outgoing.post(slot, send.range.clone()))?;
        round.receives.iter().for_each(|receive| incoming.post(receive));
        while !(outgoing.is_done() && incoming.is_done()) {
            let Ok(written) = outgoing.write_with(memory, |slices| {
                Ok::<_, Infallible>(slices.iter().map(|slice| slice.len()).sum::<usize>().min(piece))
            });
            if incoming.digest(&mut outgoing, &schedule, memory)? || written > 0 {
                continue;
            }
            let Ok(read) = incoming.read_with(&outgoing, memory, |target| {
                let count = target.len().min(piece).min(stream.len());
                target[..count].copy_from_slice(&stream[..count]);
                stream = &stream[count..];
                Ok::<_, Infallible>(count)
            });
            if read == 0 {
                return Ok(());
            }
        }
    }
    Ok(())
}
