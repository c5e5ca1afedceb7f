//! What Linux knows of a connection, and lets its owner set. Elsewhere every connection counts as fast.

#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub use linux::{avoid_bbr, counters, is_unrouted, limit, queued, write_apart};
#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub use other::{avoid_bbr, counters, is_unrouted, limit, queued, write_apart};

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod linux {
    use crate::runtime::tcp::pace::{Counters, Limits};
    use libc::{IPPROTO_TCP, SOL_SOCKET, c_int, socklen_t};
    use mio::net::TcpStream;
    use socket2::SockRef;
    use std::io::{self, IoSlice};
    use std::os::fd::AsRawFd;
    use std::time::Duration;

    /// What an older kernel leaves out is zero.
    ///
    /// # Safety
    /// Any bytes must make a valid `T`.
    unsafe fn option<T>(stream: &TcpStream, level: c_int, name: c_int) -> Option<T> {
        // SAFETY: the kernel writes at most `length` bytes, and the caller vouches for the rest.
        unsafe {
            let (mut value, mut length) = (std::mem::zeroed::<T>(), size_of::<T>() as socklen_t);
            (libc::getsockopt(stream.as_raw_fd(), level, name, (&raw mut value).cast(), &mut length) == 0)
                .then_some(value)
        }
    }

    pub fn counters(stream: &TcpStream) -> Option<Counters> {
        // SAFETY: it holds only integers.
        let info: libc::tcp_info = unsafe { option(stream, IPPROTO_TCP, libc::TCP_INFO) }?;
        Some(Counters {
            acked: info.tcpi_bytes_acked,
            waiting: u64::from(info.tcpi_notsent_bytes) + u64::from(info.tcpi_unacked) * u64::from(info.tcpi_snd_mss),
            unsent: info.tcpi_notsent_bytes as usize,
            packets_out: info.tcpi_unacked,
            round_trip: Duration::from_micros(info.tcpi_min_rtt.into()),
            segment: info.tcpi_snd_mss as usize,
        })
    }

    /// The bytes of this connection that wait for this host's own interface.
    pub fn queued(stream: &TcpStream) -> u32 {
        // SAFETY: it holds only integers.
        let memory: Option<[u32; 3]> = unsafe { option(stream, SOL_SOCKET, libc::SO_MEMINFO) };
        memory.map_or(0, |memory| memory[libc::SK_MEMINFO_WMEM_ALLOC as usize])
    }

    /// An accepted socket keeps the time to live that its handshake had left, as its multicast one. Each router takes
    /// one off, and hosts start from the same value.
    pub fn is_unrouted(stream: &TcpStream) -> bool {
        let socket = SockRef::from(stream);
        let times = match stream.peer_addr() {
            Ok(peer) if peer.ip().to_canonical().is_ipv4() => (socket.multicast_ttl_v4(), socket.ttl_v4()),
            _ => (socket.multicast_hops_v6(), socket.unicast_hops_v6()),
        };
        matches!(times, (Ok(left), Ok(initial)) if left == initial)
    }

    /// BBR takes a shaper's burst for the link's speed, and keeps too little in flight when its ACKs wait behind data.
    pub fn avoid_bbr(stream: &TcpStream) {
        let socket = SockRef::from(stream);
        if socket.tcp_congestion().is_ok_and(|name| name.starts_with(b"bbr")) {
            // Reno is the one that every user may choose.
            let _ = socket.set_tcp_congestion(b"cubic").or_else(|_| socket.set_tcp_congestion(b"reno"));
        }
    }

    /// Limits the bytes a second, and the bytes that wait unsent. `None` lifts both limits.
    pub fn limit(stream: &TcpStream, limits: Option<Limits>) {
        let (rate, unsent) = limits.map_or((u32::MAX, 0), |limits| (limits.per_second, limits.unsent));
        let (value, length) = ((&raw const rate).cast(), size_of_val(&rate) as socklen_t);
        // SAFETY: the kernel reads `length` bytes.
        unsafe { libc::setsockopt(stream.as_raw_fd(), SOL_SOCKET, libc::SO_MAX_PACING_RATE, value, length) };
        let _ = SockRef::from(stream).set_tcp_notsent_lowat(unsent);
    }

    /// Writes bytes that the kernel will not join with later ones into one burst.
    pub fn write_apart(stream: &TcpStream, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        SockRef::from(stream).send_vectored_with_flags(slices, libc::MSG_EOR | libc::MSG_NOSIGNAL)
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
mod other {
    use crate::runtime::tcp::pace::{Counters, Limits};
    use mio::net::TcpStream;
    use std::io::{self, IoSlice};

    pub fn counters(_: &TcpStream) -> Option<Counters> {
        None
    }

    pub fn queued(_: &TcpStream) -> u32 {
        0
    }

    pub fn is_unrouted(_: &TcpStream) -> bool {
        false
    }

    pub fn avoid_bbr(_: &TcpStream) {}

    pub fn limit(_: &TcpStream, _: Option<Limits>) {}

    pub fn write_apart(mut stream: &TcpStream, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        io::Write::write_vectored(&mut stream, slices)
    }
}
