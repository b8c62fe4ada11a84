//! `throttletrace man` and `throttletrace completions SHELL`

use std::io;

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;

use super::{args::Arguments, exit::Exit, output};

pub fn completions(shell: Shell) -> Result<Exit> {
    let mut script = Vec::new();
    clap_complete::generate(
        shell,
        &mut Arguments::command(),
        "throttletrace",
        &mut script,
    );
    output::print(io::stdout(), &String::from_utf8(script)?).map(|()| Exit::Done)
}

/// One page, with a section for each command.
pub fn man() -> Result<Exit> {
    let (mut command, mut page) = (
        Arguments::command().disable_help_subcommand(true),
        Vec::new(),
    );
    command.build();
    let main = Man::new(command.clone());
    main.render_title(&mut page)?;
    main.render_name_section(&mut page)?;
    main.render_synopsis_section(&mut page)?;
    main.render_options_section(&mut page)?;
    for subcommand in command.get_subcommands().filter(|it| !it.is_hide_set()) {
        let mut options = Vec::new();
        Man::new(subcommand.clone()).render_options_section(&mut options)?;
        let about = subcommand.get_about().cloned().unwrap_or_default();
        let heading = format!(".SH \"throttletrace {}\"\n{about}", subcommand.get_name());
        page.extend(
            String::from_utf8(options)?
                .replacen(".SH OPTIONS", &heading, 1)
                .bytes(),
        );
    }
    main.render_extra_section(&mut page)?;
    let page =
        String::from_utf8(page)?.replacen(".SH EXTRA", ".SH \"EXAMPLES AND EXIT STATUS\"\n.nf", 1);
    output::print(io::stdout(), &page).map(|()| Exit::Done)
}
