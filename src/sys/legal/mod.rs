//! Calls that MPI and UCC allow and that a benchmark never makes, with the results that they must give.
//!
//! `tune` makes them under each setting before it writes one. The safety of each call rests on the buffers
//! that are laid out here.

mod buffers;
mod element;

pub use buffers::{Buffer, Buffers};
pub use element::Element;
use serde::{Deserialize, Serialize};

use crate::model::Collective::{self, *};
use crate::model::named_enum;

named_enum! {
    /// The datatypes of a call, and the operator if it reduces.
    Data as "data" {
        Bytes = "bytes",
        Integers = "integers",
        Doubles = "doubles",
        OwnOperator = "a commutative operator of the program's",
        NonCommutative = "a non-commutative operator",
        MaxLoc = "MPI_MAXLOC",
        MinLoc = "MPI_MINLOC",
        Spaced = "a type that ends in a gap",
        Holed = "a type with gaps inside",
        OneElement = "one large element",
        BlockAtRoot = "another type at the root",
        VectorAtRoot = "a vector type at the root",
        VectorOnOddRanks = "a vector type on every second rank",
        VectorSent = "a vector type received as integers",
    }
}

named_enum! {
    /// What a rank passes for a count and a datatype that the library must ignore.
    Ignored as "ignored arguments" {
        Usual = "the usual values",
        NullType = "0 and MPI_DATATYPE_NULL",
        Zeros = "zeros",
        ZeroOnOddRanks = "0 on every second rank",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Call {
    pub collective: Collective,
    /// The first so many ranks of the world take part.
    pub ranks: usize,
    /// They are numbered in another order, so that the ranks of a host are not neighbours.
    pub reordered: bool,
    pub root: usize,
    /// The elements of one rank's share.
    pub count: u32,
    pub data: Data,
    pub in_place: bool,
    pub ignored: Ignored,
}

/// How a rank describes one share to the library.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    pub element: Element,
    /// It is described by another type and count than its elements', such as one of a derived type.
    pub is_lumped: bool,
}

impl Data {
    /// The element on a rank that has no other type.
    pub fn element(self) -> Element {
        match self {
            Self::Bytes => Element::Byte,
            Self::Doubles => Element::Double,
            Self::MaxLoc => Element::DoubleAndIndex,
            Self::MinLoc => Element::IntegerAndIndex,
            Self::Spaced => Element::Spaced,
            Self::Holed => Element::Holed,
            _ => Element::Integer,
        }
    }
}

impl Call {
    /// The size, as collbench counts it.
    pub fn bytes(&self) -> u64 {
        let shares = if self.collective.divides_size() { self.ranks } else { 1 };
        u64::from(self.count) * (self.data.element().bytes() * shares) as u64
    }

    /// Whether this rank passes the marker for "in place". Some collectives take it only from the root.
    pub fn is_in_place_on(&self, rank: usize) -> bool {
        self.in_place
            && match self.collective {
                Reduce | Gather | Scatter => rank == self.root,
                AllReduce | ReduceScatter | AllGather | AllToAll => true,
                _ => false,
            }
    }

    /// A rank's shares in its send buffer and in its receive buffer.
    pub fn shares(&self, rank: usize) -> [Share; 2] {
        let plain = Share { element: self.data.element(), is_lumped: false };
        let vector = Share { element: Element::Spaced, is_lumped: true };
        match self.data {
            Data::OneElement => [Share { is_lumped: true, ..plain }; 2],
            _ if self.collective.reduces() => [plain; 2],
            Data::BlockAtRoot if rank == self.root => [Share { is_lumped: true, ..plain }; 2],
            Data::VectorAtRoot if rank == self.root => [vector; 2],
            Data::VectorOnOddRanks if rank % 2 == 1 => [vector; 2],
            Data::VectorSent => [vector, plain],
            _ => [plain; 2],
        }
    }
}

/// A library that has been started, and that makes these calls.
pub trait Caller {
    /// All ranks call this together. Returns whether this rank's buffers are right afterwards.
    fn make(&mut self, call: &Call) -> crate::model::Result<bool>;
    /// All ranks call this together.
    fn finish(self: Box<Self>) -> crate::model::Result<()>;
}
