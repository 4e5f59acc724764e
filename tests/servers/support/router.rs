//! Stands in for a proxy that puts several Redis servers behind one address, as hosted services do.

use std::io::{BufRead, BufReader, Read, Result, Write};
use std::net::{TcpListener, TcpStream};

/// `choose` is given a command's name and its key, and picks one of `ports`. A transaction goes where its first key
/// does, and a connection that has sent `WATCH` stays there.
pub fn route(ports: &[u16], choose: fn(&str, &[u8]) -> usize) -> u16 {
    let (listener, ports) = (TcpListener::bind("127.0.0.1:0").unwrap(), ports.to_vec());
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let ports = ports.clone();
            std::thread::spawn(move || serve(client, &ports, choose));
        }
    });
    port
}

fn serve(client: TcpStream, ports: &[u16], choose: fn(&str, &[u8]) -> usize) -> Result<()> {
    let open = |socket: TcpStream| socket.set_nodelay(true).map(|()| BufReader::new(socket));
    let connect = |port: &u16| open(TcpStream::connect(("127.0.0.1", *port))?);
    let mut servers = ports.iter().map(connect).collect::<Result<Vec<_>>>()?;
    let mut client = open(client)?;
    let (mut watched, mut held, mut is_in_transaction) = (None, Vec::new(), false);
    loop {
        let command = read_frame(&mut client)?;
        let words: Vec<Vec<u8>> = redis::from_redis_value(redis::parse_redis_value(&command).unwrap()).unwrap();
        let name = String::from_utf8_lossy(&words[0]).to_uppercase();
        let key = words.get(1).filter(|_| !["INFO", "CLUSTER", "CLIENT", "HELLO"].contains(&name.as_str()));
        held.push((command, key.map(|key| choose(&name, key))));
        is_in_transaction = name == "MULTI" || is_in_transaction && name != "EXEC";
        if is_in_transaction {
            continue;
        }
        let server = watched.or(held.iter().find_map(|(_, server)| *server)).unwrap_or(0);
        watched = watched.or((name == "WATCH").then_some(server));
        for (command, _) in held.drain(..) {
            servers[server].get_mut().write_all(&command)?;
            client.get_mut().write_all(&read_frame(&mut servers[server])?)?;
        }
    }
}

/// One command or reply, as it came.
fn read_frame(from: &mut BufReader<TcpStream>) -> Result<Vec<u8>> {
    let mut line = String::new();
    if from.read_line(&mut line)? == 0 {
        return Err(std::io::ErrorKind::UnexpectedEof.into());
    }
    let length = line[1..].trim().parse::<u64>();
    let mut frame = line.into_bytes();
    match (frame[0], length) {
        (b'$', Ok(length)) => _ = from.take(length + 2).read_to_end(&mut frame)?,
        (b'*', Ok(length)) => {
            for _ in 0..length {
                frame.extend(read_frame(from)?);
            }
        }
        _ => {}
    }
    Ok(frame)
}
