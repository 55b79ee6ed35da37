//! What a report says, apart from how each form draws it. Every string here is plain text.

#[derive(Debug, Clone, Default)]
pub struct Document {
    pub title: String,
    /// What must be seen first.
    pub top: Vec<Block>,
    /// What those who answer a forum post always ask for.
    pub setup: Vec<Block>,
    pub details: Vec<Block>,
}

#[derive(Debug, Clone)]
pub enum Block {
    /// Words that stand out, and the rest of their paragraph.
    Lead(String, String),
    Heading(String),
    Paragraph(String),
    Numbered(Vec<String>),
    Listed(Vec<String>),
    /// The first row is the header. The first column is words, and the others are figures.
    Table(Vec<Vec<String>>),
    Facts(Vec<(String, String)>),
    Bars(Vec<Bar>),
    Code(Vec<String>),
    /// To be copied, so neither wrapped nor indented.
    Verbatim(String),
    /// The same, and coloured.
    Diff(String),
}

#[derive(Debug, Clone)]
pub struct Bar {
    pub label: String,
    pub share: f64,
    pub note: String,
}

/// A heading and its blocks, or nothing if there are none.
pub fn section(heading: &str, blocks: impl IntoIterator<Item = Block>) -> Vec<Block> {
    let blocks: Vec<Block> = blocks.into_iter().filter(|block| !block.is_empty()).collect();
    if blocks.is_empty() { blocks } else { [Block::Heading(heading.into())].into_iter().chain(blocks).collect() }
}

impl Block {
    pub fn is_empty(&self) -> bool {
        match self {
            Block::Lead(..) | Block::Heading(_) => false,
            Block::Paragraph(text) | Block::Verbatim(text) | Block::Diff(text) => text.is_empty(),
            Block::Numbered(lines) | Block::Listed(lines) | Block::Code(lines) => lines.is_empty(),
            Block::Table(rows) => rows.len() < 2,
            Block::Facts(facts) => facts.is_empty(),
            Block::Bars(bars) => bars.is_empty(),
        }
    }
}

/// With a final line ending, and nothing but tabs and line endings that could drive a terminal.
pub fn copyable(text: &str) -> String {
    let line = |line: &str| {
        let (body, ending) = line.strip_suffix('\r').map_or((line, "\n"), |body| (body, "\r\n"));
        body.replace(|letter: char| letter.is_control() && letter != '\t', "?") + ending
    };
    text.split_terminator('\n').map(line).collect()
}
