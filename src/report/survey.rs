//! The report of `stallcheck data`: what is saved as JSON, and its layout.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::SCHEMA_VERSION;
use super::document::{Block, Document, section};
use super::layout::table;
use super::wording::{survey as wording, survey_details};
use crate::diagnosis::survey::{DataRemedy, assess};
use crate::recording::survey::{Order, Pass, Storage, Survey};
use crate::units::{bytes_per_second, duration, rounded};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Survey")]
pub struct SurveyReport {
    pub schema_version: u32,
    /// How fast a training this data can feed, in a sentence or two.
    pub answer: String,
    /// What would help, largest gain first, then what would not.
    pub findings: Vec<Finding>,
    #[serde(flatten)]
    pub survey: Survey,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub id: DataRemedy,
    /// Null where the measurements do not decide it.
    pub helps: Option<bool>,
    /// How many times faster reading or decoding, not the whole training, would be.
    pub speedup: Option<f64>,
    pub text: String,
}

impl SurveyReport {
    pub fn of(survey: Survey) -> SurveyReport {
        let assessment = assess(&survey);
        SurveyReport {
            schema_version: SCHEMA_VERSION,
            answer: wording::answer(&survey, &assessment),
            findings: assessment.findings.iter().map(|finding| wording::finding(finding, &survey.folder)).collect(),
            survey,
        }
    }
}

pub fn layout(report: &SurveyReport) -> Document {
    let texts = |helps: bool| {
        let chosen = report.findings.iter().filter(|finding| (finding.helps == Some(true)) == helps);
        chosen.map(|finding| finding.text.clone()).collect()
    };
    let (lead, rest) = report.answer.split_at(report.answer.find(". ").map_or(report.answer.len(), |end| end + 1));
    let lead = Block::Lead(lead.into(), rest.trim_start().into());
    let mut top = vec![lead, Block::Numbered(texts(true)), Block::Listed(texts(false))];
    top.retain(|block| !block.is_empty());
    let details = [
        section("Uncached reads", [passes(&report.survey.storage)]),
        section("Notes", survey_details::notes(&report.survey, &report.answer).into_iter().map(Block::Paragraph)),
    ];
    let setup = section("Data", [Block::Facts(survey_details::facts(&report.survey))]);
    Document { title: "stallcheck data".into(), top, setup, details: details.concat() }
}

fn passes(storage: &Storage) -> Block {
    let [reads, each] = if storage.packed { ["pieces/s", "per piece"] } else { ["files/s", "per file"] };
    let row = |pass: &Pass| {
        vec![
            if pass.order == Order::Shuffled { "shuffled" } else { "in order" }.into(),
            pass.readers.to_string(),
            bytes_per_second(pass.bytes_per_second),
            rounded(pass.reads_per_second),
            duration(pass.seconds_per_read),
        ]
    };
    table(&["", "readers", "rate", reads, each], storage.passes.iter().map(row))
}
