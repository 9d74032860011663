//! Data exchanged with rdma-core's own programs.

use std::process::{Child, Command, Stdio};

use verbsim_verbs::*;

use crate::support::*;

/// A program that is stopped if it outlasts our patience.
fn start(command: &str) -> Child {
    let seconds = (2 * PATIENCE).as_secs().to_string();
    let mut timeout = Command::new("timeout");
    timeout.arg(seconds).args(command.split(' ')).stdout(Stdio::piped()).spawn().unwrap()
}

#[track_caller]
fn finish(program: Child) -> String {
    let output = program.wait_with_output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{}: {text}", output.status);
    text
}

/// Connects to a server that may not be listening yet, with `receives` posted.
fn connect_to(end: &End, port: u16, receives: usize, len: usize) -> (CmChannel, CmId, QueuePair) {
    let channel = end.context.create_cm_channel().unwrap();
    let deadline = end.context.now() + PATIENCE;
    loop {
        let id = routed_id(&channel, PortSpace::Tcp, ([192, 0, 2, 1], port));
        let qp = id.create_qp(&end.pd, end.init(QpType::Rc)).unwrap();
        for _ in 0..receives {
            qp.post_recv(end.buffer(&vec![0xFF; len]), 0).unwrap();
        }
        id.connect(&ConnParam::default(), &[]).unwrap();
        match channel.expect(CmEventKind::Established) {
            Ok(_) => return (channel, id, qp),
            Err(error) => assert!(end.context.now() < deadline, "{error}"),
        }
        end.context.sleep(A_WHILE).unwrap();
    }
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn rdma_server_answers_our_message() {
    let server = start("rdma_server -s 192.0.2.1 -p 7471");
    let end = End::new("rxe1");
    let (channel, id, qp) = connect_to(&end, 7471, 1, 16);
    qp.post_send(SendRequest::send(end.buffer(b"sixteen bytes..."))).unwrap();
    let reply = [end.success(), end.success()].into_iter().find(Completion::is_recv).unwrap();
    assert_eq!(reply.bytes(), [0; 16]);
    expect(&channel, CmEventKind::Disconnected);
    id.disconnect().unwrap();
    assert!(finish(server).contains("rdma_server: end 0"));
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn ucmatose_trades_ten_messages_each_way() {
    let server = start("ucmatose -b 192.0.2.1 -p 7472 -C 10 -S 5000");
    let end = End::new("rxe1");
    let (channel, id, qp) = connect_to(&end, 7472, 10, 5000);
    for _ in 0..10 {
        assert_eq!(end.success().bytes().len(), 5000);
    }
    for _ in 0..10 {
        qp.post_send(SendRequest::send(end.buffer(&[7; 5000])).signaled(false)).unwrap();
    }
    expect(&channel, CmEventKind::Disconnected);
    id.disconnect().unwrap();
    assert!(finish(server).contains("data transfers complete"));
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn we_hear_mckey() {
    let end = End::new("rxe0");
    let member = Member::join(&end, "239.1.1.1");
    for buffer in end.pd.alloc_buffers(10, 200).unwrap() {
        member.qp.post_recv(buffer, 0).unwrap();
    }
    // It leaves without waiting for its sends, so that few of them, or none, may go out.
    let mut heard = Vec::new();
    for _ in 0..5 {
        finish(start("mckey -m 239.1.1.1 -b 192.0.2.2 -s -C 1000 -S 100"));
        end.context.sleep(A_WHILE).unwrap();
        if end.cq.poll(&mut heard).unwrap() > 0 {
            break;
        }
    }
    assert!(!heard.is_empty());
    for datagram in heard.into_iter().map(|it| it.ok().unwrap()) {
        assert_eq!(datagram.bytes().len(), GRH_LEN + 100);
        // Its immediate data is its QPN in network order, which checks our byte order too.
        assert_eq!(datagram.wc.imm(), Some(datagram.wc.src_qpn.get()));
    }
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn mckey_hears_us() {
    let mut receiver = start("mckey -m 239.1.1.2 -b 192.0.2.1 -C 10 -S 100");
    let end = End::new("rxe1");
    let member = Member::join(&end, "239.1.1.2");
    while receiver.try_wait().unwrap().is_none() {
        member.post(SendRequest::send(end.buffer(&[7; 100])));
        end.success();
        end.context.sleep(A_WHILE / 4).unwrap();
    }
    assert!(finish(receiver).contains("data transfers complete"));
}
