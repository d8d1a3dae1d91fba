//! Faults that are narrowed to one port.

use std::io::{Read, Write};
use std::net::UdpSocket;
use std::time::Instant;

use netsplit::lab::{Lab, LinkState, Shaper, Traffic};
use tokio::time::sleep;

use crate::faults::with_shaper;
use crate::support::*;
use crate::traffic::{tcp, udp};

/// A sender on n1 and its receiver on n2.
struct Pair(UdpSocket, UdpSocket);

impl Pair {
    fn new(lab: &Lab, ports: [u16; 2]) -> Pair {
        let [from, to] = [0, 1].map(|end| {
            let bind = || UdpSocket::bind((n(end + 1).address(), ports[end])).unwrap();
            lab.within(n(end + 1), bind).unwrap()
        });
        from.connect(to.local_addr().unwrap()).unwrap();
        to.set_read_timeout(Some(PATIENCE)).unwrap();
        Pair(from, to)
    }

    fn send(&self, number: u8) {
        self.0.send(&[number]).unwrap();
    }

    fn next(&self) -> u8 {
        let mut number = [0];
        self.1.recv(&mut number).unwrap();
        number[0]
    }
}

async fn set_port(lab: &mut Lab, port: u16, state: LinkState) {
    let traffic = Traffic::on_port(link(1, 2), port);
    lab.set_links(&[(traffic, state)]).await.unwrap();
}

pub fn a_fault_on_one_port_spares_the_others(shaper: Shaper) {
    with_shaper(shaper, 2, async |lab| {
        let [to_it, from_it, other] =
            [[5000, 2380], [2380, 5000], [5001, 2379]].map(|ports| Pair::new(lab, ports));
        // Packet 1 is sent under the fault, and packet 2 after it.
        for (state, arrivals) in [
            (state!(cut: true), &[2][..]),
            (state!(loss: 1.0), &[2]),
            (state!(duplicate: 1.0), &[1, 1, 2]),
            (state!(hold: true), &[1, 2]),
            (state!(delay: ms(50)), &[1, 2]),
        ] {
            set_port(lab, 2380, state).await;
            [&to_it, &from_it, &other]
                .iter()
                .for_each(|pair| pair.send(1));
            assert_eq!(other.next(), 1);
            set_port(lab, 2380, state!()).await;
            [&to_it, &from_it, &other]
                .iter()
                .for_each(|pair| pair.send(2));
            for pair in [&to_it, &from_it] {
                assert_eq!(
                    Vec::from_iter(arrivals.iter().map(|_| pair.next())),
                    arrivals,
                    "{state:?}"
                );
            }
            assert_eq!(other.next(), 2);
        }
        assert_eq!(lab.relay_report().held, 2);

        // Only the first of these three fragments has the ports.
        set_port(lab, 2380, state!(hold: true)).await;
        udp(lab, n(1))
            .send_to(&[7; 4000], (n(2).address(), 2380))
            .unwrap();
        eventually("each fragment is held", || lab.relay_report().held == 5).await;
        set_port(lab, 2380, state!()).await;
        assert_eq!(to_it.next(), 7);

        let (mut cut, mut spared) = (tcp(lab, link(1, 2)), tcp(lab, link(1, 2)));
        let port = cut.1.local_addr().unwrap().port();
        set_port(lab, port, state!(cut: true)).await;
        cut.0.write_all(b"?").unwrap();
        spared.0.write_all(b"?").unwrap();
        spared.1.read_exact(&mut [0]).unwrap();
        cut.1.set_read_timeout(Some(ms(30))).unwrap();
        assert!(cut.1.read(&mut [0]).is_err());
        set_port(lab, port, state!()).await;
        cut.1.set_read_timeout(Some(PATIENCE)).unwrap();
        cut.1.read_exact(&mut [0]).unwrap();

        let nowhere = (Traffic::on_port(link(1, 2), 0), state!(cut: true));
        assert!(lab.set_links(&[nowhere]).await.is_err());
    });
}

pub fn faults_on_a_port_and_on_its_link_combine(shaper: Shaper) {
    with_shaper(shaper, 2, async |lab| {
        let [both, other] = [[5000, 2380], [5001, 2379]].map(|ports| Pair::new(lab, ports));
        set(lab, link(1, 2), state!(delay: ms(50))).await;
        set_port(lab, 2380, state!(delay: ms(100))).await;
        set_port(lab, 5000, state!(delay: ms(100))).await;
        for (pair, least) in [(&other, ms(50)), (&both, ms(250))] {
            let sent = Instant::now();
            pair.send(1);
            assert!(pair.next() == 1 && sent.elapsed() >= least);
        }

        // Each ends by itself: the link's cut here, and the port's hold below.
        set_port(lab, 2380, state!(hold: true)).await;
        set(lab, link(1, 2), state!(cut: true)).await;
        [&both, &other].iter().for_each(|pair| pair.send(2));
        set(lab, link(1, 2), state!()).await;
        [&both, &other].iter().for_each(|pair| pair.send(3));
        assert_eq!(other.next(), 3);
        sleep(ms(20)).await;
        assert_eq!(lab.relay_report().held, 1);
        set_port(lab, 2380, state!()).await;
        assert_eq!(both.next(), 3);
    });
}
