//! A directed graph of transactions, and its strongly connected components.
//!
//! Where many transactions precede many others, the edges pass through a junction, which is a node
//! that is no transaction. That keeps the graph's size in proportion to the history's.

/// Why one transaction precedes another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    WriteWrite,
    WriteRead,
    ReadWrite,
    Process,
    Realtime,
    /// Leaves a junction, and so continues the edge that entered it.
    Onward,
}

/// A set of [`Kind`]s.
#[derive(Clone, Copy)]
pub(super) struct Kinds(u8);

impl Kinds {
    pub const ONWARD: Kinds = Kinds(1 << Kind::Onward as u8);

    pub const fn with(self, kind: Kind) -> Kinds {
        Kinds(self.0 | 1 << kind as u8)
    }
}

/// A target node and a [`Kind`], in four bytes.
#[derive(Clone, Copy)]
pub(super) struct Edge(u32);

impl Edge {
    /// How many nodes a graph may have.
    pub const MAX_NODES: usize = 1 << 29;

    fn new(to: u32, kind: Kind) -> Edge {
        Edge(to << 3 | kind as u32)
    }

    fn to(self) -> u32 {
        self.0 >> 3
    }

    pub fn kind(self) -> Kind {
        match self.0 & 7 {
            0 => Kind::WriteWrite,
            1 => Kind::WriteRead,
            2 => Kind::ReadWrite,
            3 => Kind::Process,
            4 => Kind::Realtime,
            _ => Kind::Onward,
        }
    }

    fn is_in(self, kinds: Kinds) -> bool {
        kinds.0 >> (self.0 & 7) & 1 == 1
    }
}

/// The paths that a search may take. It moves between states, which are usually just the nodes.
///
/// To keep read-write edges apart, each node has two states, and the odd one means that the path
/// came by such an edge. The cycles of states are then those that snapshot isolation forbids.
#[derive(Clone, Copy)]
pub(super) struct Paths {
    pub kinds: Kinds,
    pub read_writes_apart: bool,
}

impl Paths {
    pub fn along(kinds: Kinds) -> Paths {
        Paths {
            kinds,
            read_writes_apart: false,
        }
    }

    /// The state at `node` from which every edge may be taken.
    pub fn state(self, node: u32) -> u32 {
        node << u32::from(self.read_writes_apart)
    }

    pub fn node(self, state: u32) -> u32 {
        state >> u32::from(self.read_writes_apart)
    }

    /// The state that `edge` leads to from `state`, if it may be taken.
    #[inline]
    pub fn follow(self, state: u32, edge: Edge) -> Option<u32> {
        if !edge.is_in(self.kinds) {
            return None;
        }
        let next = self.state(edge.to());
        if !self.read_writes_apart {
            return Some(next);
        }
        match edge.kind() {
            Kind::ReadWrite => (state & 1 == 0).then_some(next | 1),
            Kind::Onward => Some(next | state & 1),
            _ => Some(next),
        }
    }
}

/// The first nodes are transactions, in order of invocation, and the rest are junctions.
pub(super) struct Graph {
    /// The position in the history of each node that is a transaction.
    transactions: Vec<u32>,
    /// Where each node's edges begin, and where the last node's end.
    offsets: Vec<u32>,
    edges: Vec<Edge>,
}

/// Takes the edges of a [`Graph`] that is being built.
pub(super) struct Links {
    offsets: Vec<u32>,
    /// Absent while the edges are only counted.
    edges: Option<Vec<Edge>>,
}

impl Links {
    #[inline]
    pub fn add(&mut self, from: u32, to: u32, kind: Kind) {
        let offset = &mut self.offsets[from as usize];
        match &mut self.edges {
            None => *offset += 1,
            Some(edges) => {
                *offset -= 1;
                edges[*offset as usize] = Edge::new(to, kind);
            }
        }
    }
}

impl Graph {
    /// Calls `link` twice, to count the edges and then to place them, and so never sorts them.
    pub fn new(transactions: u32, junctions: u32, link: impl Fn(&mut Links)) -> Graph {
        let offsets = vec![0; (transactions + junctions) as usize + 1];
        let mut links = Links {
            offsets,
            edges: None,
        };
        link(&mut links);
        let mut total = 0;
        for offset in &mut links.offsets {
            total += *offset;
            *offset = total;
        }
        links.edges = Some(vec![Edge(0); total as usize]);
        link(&mut links);
        Graph {
            transactions: (0..transactions).collect(),
            offsets: links.offsets,
            edges: links.edges.unwrap_or_default(),
        }
    }

    pub fn nodes(&self) -> u32 {
        self.offsets.len() as u32 - 1
    }

    /// The node's position in the history, unless it is a junction.
    pub fn transaction(&self, node: u32) -> Option<u32> {
        self.transactions.get(node as usize).copied()
    }

    pub fn edges(&self, node: u32) -> &[Edge] {
        let node = node as usize;
        &self.edges[self.offsets[node] as usize..self.offsets[node + 1] as usize]
    }

    /// The nodes and edges that lie on a cycle of these kinds.
    pub fn cyclic_part(&self, kinds: Kinds) -> Graph {
        let components = self.components(Paths::along(kinds));
        let mut kept: Vec<u32> = components.cyclic().flatten().copied().collect();
        kept.sort_unstable();
        let mut renumbered = vec![0; self.nodes() as usize];
        for (new, &old) in (0..).zip(&kept) {
            renumbered[old as usize] = new;
        }
        let (mut offsets, mut edges) = (vec![0], Vec::new());
        for &node in &kept {
            let inside = self.edges(node).iter().filter(|edge| {
                edge.is_in(kinds) && components.of(edge.to()) == components.of(node)
            });
            edges.extend(inside.map(|edge| Edge::new(renumbered[edge.to() as usize], edge.kind())));
            offsets.push(edges.len() as u32);
        }
        let transactions = kept
            .iter()
            .map_while(|&node| self.transaction(node))
            .collect();
        Graph {
            transactions,
            offsets,
            edges,
        }
    }

    /// Tarjan's algorithm as Pearce restated it, with one number a state, and without recursion.
    pub fn components(&self, paths: Paths) -> Components {
        struct Visit {
            state: u32,
            next_edge: u32,
            number: u32,
        }
        // Zero until a state is visited, then the lowest visit that it is known to reach, and at
        // last its component. Components count down from the top, so they never lower anything.
        let mut numbers = vec![0u32; paths.state(self.nodes()) as usize];
        let (mut visits, mut component) = (0, u32::MAX);
        let (mut path, mut waiting) = (Vec::<Visit>::new(), Vec::<u32>::new());
        let (mut members, mut bounds) = (Vec::new(), vec![0]);
        // Most edges lead forward in time, so starting from the end keeps each descent short.
        for root in (0..paths.state(self.transactions.len() as u32)).rev() {
            let mut unvisited = (numbers[root as usize] == 0).then_some(root);
            loop {
                if let Some(state) = unvisited.take() {
                    visits += 1;
                    numbers[state as usize] = visits;
                    path.push(Visit {
                        state,
                        next_edge: 0,
                        number: visits,
                    });
                }
                let Some(visit) = path.last_mut() else { break };
                let state = visit.state;
                let mut lowest = numbers[state as usize];
                for &edge in &self.edges(paths.node(state))[visit.next_edge as usize..] {
                    if let Some(next) = paths.follow(state, edge) {
                        if numbers[next as usize] == 0 {
                            unvisited = Some(next);
                            break;
                        }
                        lowest = lowest.min(numbers[next as usize]);
                    }
                    visit.next_edge += 1;
                }
                numbers[state as usize] = lowest;
                if unvisited.is_some() {
                    continue;
                }
                if lowest < visit.number {
                    waiting.push(state);
                } else {
                    while let Some(member) = waiting.pop_if(|top| numbers[*top as usize] >= lowest)
                    {
                        numbers[member as usize] = component;
                        members.push(member);
                    }
                    if bounds.last() != Some(&members.len()) {
                        members.push(state);
                        bounds.push(members.len());
                    }
                    numbers[state as usize] = component;
                    component -= 1;
                }
                path.pop();
            }
        }
        Components {
            numbers,
            members,
            bounds,
        }
    }
}

/// The strongly connected components of the states that a transaction can reach.
pub(super) struct Components {
    numbers: Vec<u32>,
    members: Vec<u32>,
    bounds: Vec<usize>,
}

impl Components {
    /// The state's component, or zero if no transaction reaches it. No path leads to a component
    /// with a lower number.
    pub fn of(&self, state: u32) -> u32 {
        self.numbers[state as usize]
    }

    /// The states of each component that has a cycle, roughly in order of time.
    pub fn cyclic(&self) -> impl Iterator<Item = &[u32]> {
        let bounds = self.bounds.array_windows().rev();
        bounds.map(|&[start, end]| &self.members[start..end])
    }
}
