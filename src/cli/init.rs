//! The `init` and `completions` commands, which set a new user up.

use std::io::Write;
use std::path::PathBuf;

use clap::Args;
use clap::builder::PossibleValuesParser;

use super::exit::Exit;
use super::options::shell_quote;
use crate::error::Error;
use crate::render::output;
use crate::team::grammar;
use crate::text;

/// An example team from the `agents` folder, embedded in the binary.
struct Template {
    name: &'static str,
    /// A message that its script answers. Empty if only its tests can supply what it works on.
    message: &'static str,
    team: TemplateFile,
    /// None for a team that needs no model.
    script: Option<TemplateFile>,
    tests: TemplateFile,
    /// Any other files that the team needs.
    extra_files: &'static [TemplateFile],
}

#[derive(Clone, Copy)]
struct TemplateFile {
    name: &'static str,
    contents: &'static str,
}

/// Embeds a file of the `agents` folder.
macro_rules! template_file {
    ($name:expr) => {
        TemplateFile {
            name: $name,
            contents: include_str!(concat!("../../agents/", $name)),
        }
    };
}

/// Builds a [`Template`] from its name, its example message and the names of any extra files.
macro_rules! template {
    ($name:literal, $message:literal $(, $extra:literal)*) => {
        Template {
            name: $name,
            message: $message,
            team: template_file!(concat!($name, ".yaml")),
            script: Some(template_file!(concat!($name, ".script.yaml"))),
            tests: template_file!(concat!($name, ".test.yaml")),
            extra_files: &[$(template_file!($extra)),*],
        }
    };
}

const TEMPLATES: &[Template] = &[
    template!("team", "Where is order A1001?"),
    template!(
        "triage",
        "Order A1001 came with a cracked pickle jar.",
        "menu.yaml"
    ),
    template!(
        "desk",
        "I am asha@example.com, code 246810. Where is order A1002?",
        "desk-data/shop.yaml",
        "help/delivery.md",
        "help/food.md",
        "help/returns.md",
        "help/shops.md"
    ),
    Template {
        name: "switchboard",
        message: "The courier still has not come.",
        team: template_file!("switchboard.yaml"),
        script: None,
        tests: template_file!("switchboard.test.yaml"),
        extra_files: &[template_file!("switchboard.csv")],
    },
    Template {
        name: "faq",
        message: "Can I send back a jar?",
        team: template_file!("faq.yaml"),
        script: None,
        tests: template_file!("faq.test.yaml"),
        extra_files: &[
            template_file!("help/delivery.md"),
            template_file!("help/food.md"),
            template_file!("help/returns.md"),
            template_file!("help/shops.md"),
        ],
    },
    template!("shop", "What do the wireless headphones cost with 20% off?"),
    template!("summon", "The Mist Heron, rank A, blocks the pass."),
    template!("escalation", "Order 1042 never came."),
    template!("researcher", "What is new in Indian bakeries?"),
    template!("reviewer", "", "reviewer-example/coupons.py"),
];

const SCHEMA_FILE: &str = "team.schema.json";
const ENV_EXAMPLE: &str = "# Copy this to .env, and keep that file out of version control.\n\
    OPENAI_API_KEY=\n\
    # For a local or compatible server:\n\
    # OPENAI_BASE_URL=http://127.0.0.1:8080/v1\n\
    # OPENAI_MODEL=\n";

/// Write a working team, with its script and its tests
#[derive(Args)]
#[command(after_help = "Example:\n  crumb-agents init desk --template triage")]
pub(super) struct Init {
    /// Where to write it
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// The team to begin from
    #[arg(long, short, default_value = "team", value_parser = template_names())]
    template: String,
}

fn template_names() -> PossibleValuesParser {
    PossibleValuesParser::new(TEMPLATES.iter().map(|template| template.name))
}

impl Init {
    /// Writes the template's files. Writes nothing if any of them exists already.
    pub fn execute(self) -> Result<Exit, Error> {
        let template = TEMPLATES
            .iter()
            .find(|template| template.name == self.template)
            .unwrap_or(&TEMPLATES[0]);

        let mut companions = Vec::from_iter(template.script);
        companions.push(template.tests);
        companions.extend(template.extra_files);
        for file in std::iter::once(&template.team).chain(&companions) {
            if self.dir.join(file.name).exists() {
                return Err(Error::usage(format!(
                    "{} exists, so nothing was written; name another folder",
                    self.display_path(file.name)
                )));
            }
        }

        self.write(template.team.name, &team_file_contents(template))?;
        for file in companions {
            self.write(file.name, file.contents)?;
        }

        // The teams of a folder share these files, so any that exist are kept.
        let schema = format!("{:#}\n", grammar::TEAM.json_schema());
        let shared = [
            (SCHEMA_FILE, schema.as_str()),
            (".env.example", ENV_EXAMPLE),
            (".gitignore", ".env\n__pycache__/\n"),
        ];
        for (name, contents) in shared {
            if !self.dir.join(name).exists() {
                self.write(name, contents)?;
            }
        }

        self.print_next_steps(template);
        Ok(Exit::Completed)
    }

    fn print_next_steps(&self, template: &Template) {
        let team = shell_quote(&self.display_path(template.team.name));

        let tests = shell_quote(&self.display_path(template.tests.name));
        let message = template.message;

        let mut script_flag = String::new();
        let mut then = "Then talk to it".to_owned();
        if let Some(script) = template.script {
            script_flag = format!(" --script {}", shell_quote(&self.display_path(script.name)));
            then = format!(
                "Then put a key in {} (see .env.example), and talk to it",
                self.display_path(".env")
            );
        }
        let run = if message.is_empty() {
            String::new()
        } else {
            format!("  crumb-agents run {team} \"{message}\"{script_flag}\n")
        };

        output::data(&format!(
            "\nTry it now, with no key:\n{run}  crumb-agents test {tests}\n\n{then}:\n  crumb-agents chat {team}\n"
        ));
    }

    /// Returns the path of a file in the target folder, as messages show it.
    fn display_path(&self, name: &str) -> String {
        text::display_path(&self.dir.join(name))
            .trim_start_matches("./")
            .into()
    }

    /// Creates a file in the target folder, never overwriting one, and prints its path.
    fn write(&self, name: &str, contents: &str) -> Result<(), Error> {
        let path = self.dir.join(name);
        let create = || {
            std::fs::create_dir_all(path.parent().unwrap_or(&self.dir))?;
            std::fs::File::create_new(&path)?.write_all(contents.as_bytes())
        };
        create().map_err(|error| {
            Error::usage(format!("cannot write {}: {error}", self.display_path(name)))
        })?;

        output::data(&format!("Wrote {}\n", self.display_path(name)));
        Ok(())
    }
}

/// Returns the template's team file, headed by a schema hint for editors and a new random id.
fn team_file_contents(template: &Template) -> String {
    let suffix = text::digest([fastrand::u64(..).to_le_bytes()], 8);
    format!(
        "# yaml-language-server: $schema={SCHEMA_FILE}\n\
         id: {}-{suffix}  # The store keeps this team's sessions under it. \
         Give a copy of the team another.\n\n{}",
        template.name, template.team.contents
    )
}

/// Print a completion script for a shell
#[derive(Args)]
#[command(after_help = "Example:\n  source <(crumb-agents completions bash)")]
pub(super) struct Completions {
    /// The shell
    shell: clap_complete::Shell,
}

impl Completions {
    /// Prints the completion script for `command`, which is the whole command line's definition.
    pub fn execute(self, mut command: clap::Command) -> Result<Exit, Error> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "crumb-agents", &mut script);
        output::data(&String::from_utf8_lossy(&script));
        Ok(Exit::Completed)
    }
}
