//! What a rank publishes so that the others can connect to it, in Gloo's format.

use std::net::{IpAddr, Ipv6Addr, SocketAddr, SocketAddrV6};

/// A `sockaddr_storage`, and a connection id that is not used.
const SOCKET_ADDRESS_BYTES: usize = 128;
const ENDPOINT_BYTES: usize = SOCKET_ADDRESS_BYTES + 8;
const IPV4: [u8; 2] = [2, 0];
const IPV6: [u8; 2] = [10, 0];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub address: SocketAddr,
    /// What each rank sends first when it dials this one. If empty, ranks send their own number.
    pub ids: Vec<u64>,
}

impl Record {
    pub fn encode(&self, host: &[u8]) -> Vec<u8> {
        let port = self.address.port().to_be_bytes();
        let mut endpoint = match self.address {
            SocketAddr::V4(address) => [&IPV4[..], &port, &address.ip().octets()].concat(),
            SocketAddr::V6(address) => {
                [&IPV6[..], &port, &[0; 4], &address.ip().octets(), &address.scope_id().to_le_bytes()]
                    .concat()
            }
        };
        endpoint.resize(SOCKET_ADDRESS_BYTES, 0);
        endpoint.extend((-1_i64).to_le_bytes());
        let length = |field: &[u8]| (field.len() as u64).to_le_bytes();
        let ids: Vec<u8> = self.ids.iter().flat_map(|id| id.to_le_bytes()).collect();
        [&length(host), host, &length(&endpoint), &endpoint, &ids].concat()
    }

    pub fn decode(mut bytes: &[u8], world_size: usize) -> Option<Self> {
        let mut field = || {
            let length = u64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?);
            bytes.split_off(..usize::try_from(length).ok()?)
        };
        let (_host, endpoint) = (field()?, field().filter(|endpoint| endpoint.len() == ENDPOINT_BYTES)?);
        let port = u16::from_be_bytes(*endpoint[2..].first_chunk()?);
        let address = match *endpoint.first_chunk()? {
            IPV4 => SocketAddr::from((*endpoint[4..].first_chunk::<4>()?, port)),
            IPV6 => {
                let ip = Ipv6Addr::from(*endpoint[8..].first_chunk::<16>()?);
                SocketAddrV6::new(ip, port, 0, u32::from_le_bytes(*endpoint[24..].first_chunk()?)).into()
            }
            _ => return None,
        };
        let ids = bytes.as_chunks().0.iter().map(|&id| u64::from_le_bytes(id)).collect();
        (bytes.is_empty() || bytes.len() == 8 * world_size).then_some(Self { address, ids })
    }

    /// Of two ranks, the one with the greater key dials. Gloo compares ports in network byte order.
    pub fn dialling_key(&self) -> (IpAddr, u16) {
        (self.address.ip(), self.address.port().swap_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(address: &str) -> Record {
        Record { address: address.parse().unwrap(), ids: vec![5, 6] }
    }

    #[test]
    fn ports_are_compared_with_their_bytes_swapped() {
        assert!(record("127.0.0.1:21503").dialling_key() > record("127.0.0.1:42011").dialling_key());
    }

    #[test]
    fn records_round_trip_and_damaged_ones_never_panic() {
        let mut random = fastrand::Rng::with_seed(1);
        for record in ["127.0.0.1:80", "[fe80::1%3]:443"].map(record) {
            let bytes = record.encode(b"host");
            assert_eq!(Record::decode(&bytes, 2), Some(record));
            assert_eq!(Record::decode(&bytes, 3), None);
            for _ in 0..3000 {
                let mut damaged = bytes[..random.usize(1..=bytes.len())].to_vec();
                let index = random.usize(..damaged.len());
                damaged[index] = random.u8(..);
                assert!(Record::decode(&damaged, 2).is_none_or(|record| record.ids.len() != 1));
            }
        }
    }
}
