//! Answers a cell's lookups of names, for programs that use no proxy.
//!
//! No question leaves the machine, since a name can carry data.

use std::io;
use std::net::SocketAddr;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::hosts::Target;
use super::router::{Route, Router};

impl Router {
    /// What a program that connects to `address` means by it. It blocks briefly.
    pub(crate) fn target_at(&self, address: SocketAddr) -> Target {
        let ip = address.ip().to_canonical();
        let given = Target::new(&self.names.name_of(ip).unwrap_or_else(|| ip.to_string()), address.port());
        if !matches!(self.route(&given), Route::Refused) {
            return given;
        }
        // A program asks no server about the names in this file.
        let table = std::fs::read_to_string("/etc/hosts").unwrap_or_default();
        let rows = table.lines().filter_map(|line| line.split('#').next()?.trim().split_once([' ', '\t']));
        let names = rows.filter(|(own, _)| own.parse() == Ok(ip)).flat_map(|(_, names)| names.split_whitespace());
        let mut known = names.map(|name| Target::new(name, address.port()));
        known.find(|target| !matches!(self.route(target), Route::Refused)).unwrap_or(given)
    }

    /// Speaks DNS over TCP.
    pub(super) async fn answer_lookups(&self, mut client: TcpStream) -> io::Result<()> {
        loop {
            let mut question = vec![0; client.read_u16().await?.into()];
            client.read_exact(&mut question).await?;
            let answer = self.answer(&question).map_err(io::Error::other)?;
            let length = u16::try_from(answer.len()).map_err(io::Error::other)?;
            client.write_all(&[&length.to_be_bytes(), &*answer].concat()).await?;
        }
    }

    fn answer(&self, question: &[u8]) -> simple_dns::Result<Vec<u8>> {
        let asked = Packet::parse(question)?;
        let mut reply = Packet::new_reply(asked.id());
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        if let Some(question) = asked.questions.into_iter().next() {
            let target = Target::new(&question.qname.to_string(), 443);
            let name = &*target.host;
            let is_allowed = self.rules.iter().any(|rule| rule.has_name(name))
                || self.mirror.as_ref().is_some_and(|mirror| mirror.has_name(name));
            let wants_address = question.qtype == QTYPE::TYPE(TYPE::A);
            if !is_allowed {
                *reply.rcode_mut() = RCODE::NameError;
                // Many libraries look up the machine's own name, and do without it.
                let is_own = rustix::system::uname().nodename().to_bytes().eq_ignore_ascii_case(name.as_bytes());
                if wants_address && !is_own {
                    self.refuse(&target);
                }
            } else if wants_address && let Some(address) = self.names.address_of(name) {
                reply.answers.push(ResourceRecord::new(question.qname.clone(), CLASS::IN, 0, RData::A(address.into())));
            }
            reply.questions.push(question);
        }
        reply.build_bytes_vec()
    }
}
