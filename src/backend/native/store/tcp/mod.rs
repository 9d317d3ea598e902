//! PyTorch's TCPStore.

mod client;
mod request;
mod server;
pub(super) mod table;

pub use client::Client;
pub use server::Server;

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::{Ipv4Addr, TcpListener, TcpStream};
    use std::time::Duration;

    use super::*;
    use crate::backend::native::store::Store;

    const PATIENCE: Duration = Duration::from_secs(60);

    fn serve() -> (Server, u16) {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let port = listener.local_addr().unwrap().port();
        (Server::start(listener).unwrap(), port)
    }

    #[test]
    fn clients_share_values_and_counters() {
        let (_server, port) = serve();
        let [mut first, mut second] = [(); 2].map(|()| Client::connect("127.0.0.1", port, PATIENCE).unwrap());
        assert_eq!(second.get("key").unwrap(), None);
        let large = vec![7; 3 << 20];
        first.set("key", &large).unwrap();
        assert_eq!(second.wait(&["other", "key"], PATIENCE).unwrap(), large);
        assert_eq!((first.add("n", 5).unwrap(), second.add("n", -7).unwrap()), (5, -2));
        assert!(second.wait(&["absent"], Duration::ZERO).unwrap_err().message.contains("nobody set absent"));
    }

    #[test]
    fn idle_and_garbage_connections_do_no_harm() {
        let (_server, port) = serve();
        let [_idle, mut garbage] = [(); 2].map(|()| TcpStream::connect(("127.0.0.1", port)).unwrap());
        garbage.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
        garbage.set_read_timeout(Some(PATIENCE)).unwrap();
        assert_eq!(garbage.read(&mut [0]).unwrap(), 0);
        assert_eq!(Client::connect("127.0.0.1", port, PATIENCE).unwrap().add("n", 1).unwrap(), 1);
    }

    #[test]
    fn a_silent_server_is_an_error() {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let port = listener.local_addr().unwrap().port();
        let client = Client::connect("127.0.0.1", port, Duration::from_millis(50));
        let error = client.and_then(|mut client| client.get("key")).unwrap_err();
        assert!(error.message.contains(&format!("127.0.0.1:{port}")), "{error}");
    }
}
