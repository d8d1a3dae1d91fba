//! Every value of a history, in one flat array of 32-bit words.
//!
//! Scalars are always interned. A collection is interned only where it must be compared, as a key
//! or a register's value: the lists of a transaction are just copied in.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use smallvec::SmallVec;

use super::number::canonical_number;
use super::word::{Collection, HEADERS, Header, INTERNED, MAX_SPAN, ValueId, each, length};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum TextKind {
    String,
    /// Without its colon.
    Keyword,
    Boolean,
    /// In canonical spelling, and not a 64-bit integer.
    Number,
    /// Anything else that EDN spells as one token, as it was written.
    Symbol,
}

/// What an id stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Meaning<'a> {
    Nil,
    Integer(i64),
    Text(TextKind, &'a str),
    /// The header, and an id for each item.
    Collection(&'a [u32]),
}

#[derive(Clone, Copy, Debug)]
enum Interned {
    Integer(i64),
    Text(TextKind, u32, usize),
    Collection(u32),
}

/// A value, wherever it is kept.
#[derive(Clone, Copy, Debug)]
pub(super) enum Node {
    Id(ValueId),
    /// The position of a collection's header.
    At(u32),
    /// The two arguments of a CAS, which an operation holds itself.
    Pair(ValueId, ValueId),
}

/// A value whose outermost pair is not interned, because it usually is a CAS's two arguments.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Argument {
    One(ValueId),
    Two(ValueId, ValueId),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Values {
    words: Vec<u32>,
    texts: String,
    interned: Vec<Interned>,
    /// Each id with its hash, so that growing the table looks at no value.
    table: HashTable<(ValueId, u32)>,
    hasher: RandomState,
    /// Short texts seen lately. A history repeats a few keywords and names millions of times.
    recent: [Option<(ShortText, ValueId)>; 32],
}

/// A text of up to 16 bytes, as its kind, its length, and two numbers that between them hold it all.
#[derive(Clone, Copy, Debug, PartialEq)]
struct ShortText(TextKind, u8, u64, u64);

impl ShortText {
    #[inline(always)]
    fn new(kind: TextKind, text: &[u8]) -> Option<Self> {
        let (start, end) = match text.len() {
            1..4 => (
                u64::from(text[0]) << 8 | u64::from(text[text.len() / 2]),
                text[text.len() - 1].into(),
            ),
            4..8 => (
                u32::from_le_bytes(*text.first_chunk()?).into(),
                u32::from_le_bytes(*text.last_chunk()?).into(),
            ),
            8..=16 => (
                u64::from_le_bytes(*text.first_chunk()?),
                u64::from_le_bytes(*text.last_chunk()?),
            ),
            _ => return None,
        };
        Some(ShortText(kind, text.len() as u8, start, end))
    }

    #[inline(always)]
    fn slot(self) -> usize {
        ((self.2 ^ self.3 << 7).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 59) as usize
    }
}

/// The table takes bits from both ends of a hash.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl Values {
    /// Whether the largest possible event would still fit.
    pub fn has_room(&self) -> bool {
        let reserve = 4 * MAX_SPAN as usize;
        self.words.len() < u32::MAX as usize - reserve
            && self.interned.len() < (u32::MAX - INTERNED) as usize - reserve
    }

    #[inline]
    pub fn integer(&mut self, number: i64) -> ValueId {
        match u32::try_from(number) {
            Ok(small) if small < HEADERS => ValueId(small),
            _ => self.add(Meaning::Integer(number)),
        }
    }

    #[inline(always)]
    pub fn whole_number(&mut self, number: u64) -> ValueId {
        match number < HEADERS.into() {
            true => ValueId(number as u32),
            false => self.large_number(number),
        }
    }

    #[inline(never)]
    fn large_number(&mut self, number: u64) -> ValueId {
        match i64::try_from(number) {
            Ok(number) => self.integer(number),
            Err(_) => self.number(&number.to_string()),
        }
    }

    /// Interns a decimal number in any spelling.
    pub fn number(&mut self, text: &str) -> ValueId {
        if let Ok(integer) = text.parse() {
            return self.integer(integer);
        }
        let text = canonical_number(text);
        match text.parse() {
            Ok(integer) => self.integer(integer),
            Err(_) => self.text(TextKind::Number, &text),
        }
    }

    #[inline(always)]
    pub fn text(&mut self, kind: TextKind, text: &str) -> ValueId {
        let Some(short) = ShortText::new(kind, text.as_bytes()) else {
            return self.add_text(kind, text);
        };
        match self.recent[short.slot()] {
            Some((known, id)) if known == short => id,
            _ => {
                let id = self.add_text(kind, text);
                self.recent[short.slot()] = Some((short, id));
                id
            }
        }
    }

    #[inline(never)]
    fn add_text(&mut self, kind: TextKind, text: &str) -> ValueId {
        self.add(Meaning::Text(kind, text))
    }

    /// Interns the value that a draft holds.
    #[inline]
    pub fn intern(&mut self, words: &[u32]) -> ValueId {
        match Header::of(words[0]) {
            None => ValueId(words[0]),
            Some(header) => self.intern_items(header.kind(), &words[1..]),
        }
    }

    fn intern_items(&mut self, kind: Collection, items: &[u32]) -> ValueId {
        let mut ids = Ids::from(&[0]);
        ids.extend(each(items).map(|item| self.intern(item).0));
        self.add(canonical(kind, &mut ids))
    }

    pub fn intern_node(&mut self, node: Node) -> ValueId {
        match node {
            Node::Id(id) => id,
            Node::At(at) => self.intern(&Ids::from(self.words_at(at))),
            Node::Pair(a, b) => self.whole(Argument::Two(a, b)),
        }
    }

    #[inline]
    pub fn argument(&mut self, words: &[u32]) -> Argument {
        if Header::of(words[0]).is_some_and(|header| header.kind() == Collection::List) {
            let mut items = each(&words[1..]);
            if let (Some(a), Some(b), None) = (items.next(), items.next(), items.next()) {
                return Argument::Two(self.intern(a), self.intern(b));
            }
        }
        Argument::One(self.intern(words))
    }

    #[inline]
    pub fn whole(&mut self, argument: Argument) -> ValueId {
        match argument {
            Argument::One(id) => id,
            Argument::Two(a, b) => self.intern_items(Collection::List, &[a.0, b.0]),
        }
    }

    /// The items of an interned list that has exactly `N`.
    pub fn list<const N: usize>(&self, id: ValueId) -> Option<[ValueId; N]> {
        match self.meaning(id) {
            Meaning::Collection(words) if Header(words[0]).kind() == Collection::List => {
                Some(<[u32; N]>::try_from(&words[1..]).ok()?.map(ValueId))
            }
            _ => None,
        }
    }

    /// Copies in the value that a draft holds, and returns its position.
    pub fn keep(&mut self, words: &[u32]) -> u32 {
        self.words.extend_from_slice(words);
        (self.words.len() - words.len()) as u32
    }

    pub fn keep_node(&mut self, node: Node) -> u32 {
        match node {
            Node::At(at) => at,
            _ => {
                let id = self.intern_node(node);
                self.keep(&[id.0])
            }
        }
    }

    pub fn words_at(&self, at: u32) -> &[u32] {
        let words = &self.words[at as usize..];
        &words[..length(words[0])]
    }

    #[inline]
    pub fn node(&self, at: u32) -> Node {
        self.step(at).0
    }

    /// The value at a position, and the position after it.
    #[inline]
    pub fn step(&self, at: u32) -> (Node, u32) {
        let word = self.words[at as usize];
        match Header::of(word) {
            Some(header) => (Node::At(at), at + 1 + header.span() as u32),
            None => (Node::Id(ValueId(word)), at + 1),
        }
    }

    /// The position of the header of an interned collection.
    #[inline]
    pub fn position(&self, id: ValueId) -> Option<u32> {
        match self.interned.get(id.0.checked_sub(INTERNED)? as usize)? {
            Interned::Collection(at) => Some(*at),
            _ => None,
        }
    }

    /// The header of the collection at a position.
    #[inline]
    pub fn header(&self, at: u32) -> Header {
        Header(self.words[at as usize])
    }

    #[inline]
    pub fn meaning(&self, id: ValueId) -> Meaning<'_> {
        match id {
            ValueId::NIL => Meaning::Nil,
            ValueId(..HEADERS) => Meaning::Integer(id.0.into()),
            _ => match self.interned[(id.0 - INTERNED) as usize] {
                Interned::Integer(number) => Meaning::Integer(number),
                Interned::Text(kind, length, start) => {
                    Meaning::Text(kind, &self.texts[start..start + length as usize])
                }
                Interned::Collection(at) => Meaning::Collection(self.words_at(at)),
            },
        }
    }

    /// The id here of a value from another table, if it occurs here.
    pub fn find(&self, other: &Values, id: ValueId) -> Option<ValueId> {
        match other.meaning(id) {
            _ if id == ValueId::NIL || id.0 < HEADERS => Some(id),
            Meaning::Collection(words) => {
                let mut ids = Ids::from(words);
                for item in &mut ids[1..] {
                    *item = self.find(other, ValueId(*item))?.0;
                }
                self.look_up(canonical(Header(words[0]).kind(), &mut ids))
                    .ok()
            }
            scalar => self.look_up(scalar).ok(),
        }
    }

    /// The value's id, or its hash if it has none.
    #[inline(always)]
    fn look_up(&self, meaning: Meaning) -> Result<ValueId, u32> {
        let hash = self.hasher.hash_one(meaning) as u32;
        let is_it = |known: &(ValueId, u32)| known.1 == hash && self.meaning(known.0) == meaning;
        let known = self.table.find(widen(hash), is_it);
        known.map(|known| known.0).ok_or(hash)
    }

    #[inline(always)]
    fn add(&mut self, meaning: Meaning) -> ValueId {
        self.look_up(meaning)
            .unwrap_or_else(|hash| self.insert(meaning, hash))
    }

    fn insert(&mut self, meaning: Meaning, hash: u32) -> ValueId {
        let interned = match meaning {
            Meaning::Nil => return ValueId::NIL,
            Meaning::Integer(number) => Interned::Integer(number),
            Meaning::Text(kind, text) => {
                self.texts.push_str(text);
                Interned::Text(kind, text.len() as u32, self.texts.len() - text.len())
            }
            Meaning::Collection(words) => Interned::Collection(self.keep(words)),
        };
        let id = ValueId(INTERNED + self.interned.len() as u32);
        self.interned.push(interned);
        self.table
            .insert_unique(widen(hash), (id, hash), |known| widen(known.1));
        id
    }
}

type Ids = SmallVec<u32, 8>;

/// Gives equal collections equal words. The first word is a place for the header.
fn canonical(kind: Collection, words: &mut [u32]) -> Meaning<'_> {
    let items = &mut words[1..];
    match kind {
        Collection::Set => items.sort_unstable(),
        Collection::Map => items.as_chunks_mut::<2>().0.sort_unstable(),
        Collection::List | Collection::Tagged => {}
    }
    words[0] = Header::new(kind, words.len() - 1, words.len() - 1).0;
    Meaning::Collection(words)
}
