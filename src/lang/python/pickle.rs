//! Reads the plain data in a Python snapshot's pickles, and runs nothing.
//!
//! The pickles share one memo and hold any object, which the general crates can't pass over. Only
//! the opcodes that protocol 5 writes are known.

use serde_json::{Number, Value};

use crate::api::language::{Graph, Node};
use crate::snapshot::integer;

#[derive(Default)]
struct Machine<'a> {
    rest: &'a [u8],
    nodes: Vec<Node>,
    roots: Vec<usize>,
    stack: Vec<usize>,
    marks: Vec<usize>,
    memo: Vec<usize>,
}

pub(super) fn read(records: &[u8]) -> Graph {
    let mut machine = Machine { rest: records, ..Machine::default() };
    while machine.step().is_some() {}
    (machine.nodes, machine.roots)
}

impl<'a> Machine<'a> {
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..count)
    }

    fn unsigned(&mut self, width: usize) -> Option<usize> {
        Some(self.take(width)?.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    /// Bytes that follow their count.
    fn counted(&mut self, width: usize) -> Option<&'a [u8]> {
        let count = self.unsigned(width)?;
        self.take(count)
    }

    fn pop(&mut self, count: usize) -> Option<Vec<usize>> {
        Some(self.stack.split_off(self.stack.len().checked_sub(count)?))
    }

    fn pop_mark(&mut self) -> Option<Vec<usize>> {
        let mark = self.marks.pop()?;
        self.pop(self.stack.len().checked_sub(mark)?)
    }

    fn extend(&mut self, more: Vec<usize>) -> Option<()> {
        if let Node::List(items) | Node::Dict(items) = &mut self.nodes[*self.stack.last()?] {
            items.extend(more);
        }
        Some(())
    }

    fn step(&mut self) -> Option<()> {
        let width = |opcode, [short, long]: [u8; 2]| {
            if opcode == short {
                1
            } else if opcode == long {
                8
            } else {
                4
            }
        };
        let scalar = |value: Option<Value>| value.map_or(Node::Other, Node::Scalar);
        let opcode = self.take(1)?[0];
        let node = match opcode {
            // PROTO, FRAME, READONLY_BUFFER, STOP, MARK, POP, POP_MARK and BUILD
            0x80 => return self.take(1).map(drop),
            0x95 => return self.take(8).map(drop),
            0x98 => return Some(()),
            b'.' => return self.stack.pop().map(|root| self.roots.push(root)),
            b'(' => return Some(self.stack.len()).map(|mark| self.marks.push(mark)),
            b'0' | b'b' => return self.pop(1).map(drop),
            b'1' => return self.pop_mark().map(drop),
            // MEMOIZE, BINGET and LONG_BINGET
            0x94 => return self.stack.last().map(|&top| self.memo.push(top)),
            b'h' | b'j' => {
                let index = self.unsigned(width(opcode, [b'h', 0]))?;
                return self.memo.get(index).map(|&node| self.stack.push(node));
            }
            // APPEND, SETITEM, APPENDS, SETITEMS and ADDITEMS
            b'a' | b's' => return self.pop(1 + usize::from(opcode == b's')).and_then(|more| self.extend(more)),
            b'e' | b'u' | 0x90 => return self.pop_mark().and_then(|more| self.extend(more)),
            b'N' => Node::Scalar(Value::Null),
            0x88 | 0x89 => Node::Scalar((opcode == 0x88).into()),
            b'K' | b'M' => Node::Scalar(self.unsigned(1 + usize::from(opcode == b'M'))?.into()),
            b'J' => scalar(signed(self.take(4)?)),
            0x8a | 0x8b => scalar(signed(self.counted(width(opcode, [0x8a, 0]))?)),
            b'G' => scalar(Number::from_f64(f64::from_be_bytes(self.take(8)?.try_into().ok()?)).map(Value::Number)),
            0x8c | b'X' | 0x8d => Node::Scalar(text(self.counted(width(opcode, [0x8c, 0x8d]))?).into()),
            b']' | b')' => Node::List(Vec::new()),
            b'}' => Node::Dict(Vec::new()),
            b't' => Node::List(self.pop_mark()?),
            0x85..=0x87 => Node::List(self.pop(usize::from(opcode - 0x84))?),
            // Bytes, byte arrays, sets, globals and what calls make
            b'C' | b'B' | 0x8e => self.counted(width(opcode, [b'C', 0x8e])).map(|_| Node::Other)?,
            0x96 => self.counted(8).map(|_| Node::Other)?,
            0x8f => Node::Other,
            0x91 => self.pop_mark().map(|_| Node::Other)?,
            0x93 | b'R' | 0x81 | 0x92 => self.pop(2 + usize::from(opcode == 0x92)).map(|_| Node::Other)?,
            _ => return None,
        };
        self.stack.push(self.nodes.len());
        self.nodes.push(node);
        Some(())
    }
}

/// Little-endian two's complement.
fn signed(bytes: &[u8]) -> Option<Value> {
    let mut wide = [if bytes.last().is_some_and(|&top| top >= 0x80) { 0xff } else { 0 }; 16];
    wide.get_mut(..bytes.len())?.copy_from_slice(bytes);
    integer(i128::from_le_bytes(wide))
}

/// Half of a surrogate pair is three bad bytes, of which the first is 0xED, and becomes one U+FFFD.
fn text(bytes: &[u8]) -> String {
    bytes
        .utf8_chunks()
        .flat_map(|chunk| [chunk.valid(), if chunk.invalid() == [0xed] { "\u{fffd}" } else { "" }])
        .collect()
}
