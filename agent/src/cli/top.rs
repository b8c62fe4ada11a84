//! `throttletrace top`

use std::{
    io::{self, ErrorKind, IsTerminal, Write},
    pin::pin,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use ratatui::{
    DefaultTerminal,
    crossterm::event::{self, Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers},
};

use super::{args::Top, console, exit::Exit, runtime::block_on, stop::Stop, watch};
use crate::{cluster::Interest, monitor::Update};
use throttletrace_core::{
    analysis::pods::ranking::{Ranking, Row},
    event::Tick,
    render::{self, Key, Screen, WIDTH, top},
};

/// Gives the terminal back, however `top` ends.
struct Display(DefaultTerminal, Screen);

impl Drop for Display {
    fn drop(&mut self) {
        let _ = ratatui::try_restore();
    }
}

pub fn run(flags: &Top) -> Result<Exit> {
    block_on(top(flags)).map(|()| Exit::Done)
}

async fn top(flags: &Top) -> Result<()> {
    let scope = &flags.scope;
    let mut end = pin!(watch::end(
        Stop::listen()?,
        watch::time_is_up(scope.duration)
    ));
    let (plan, sources) = watch::prepare(&scope.watch, &scope.targets, Interest::Node, None)?;
    let (mut monitor, mut updates) = watch::monitor(plan, sources, "Ctrl-C stops.")?;
    let is_interactive = !flags.json && io::stdout().is_terminal() && io::stdin().is_terminal();
    let terminal = is_interactive.then(ratatui::try_init).transpose();
    let terminal =
        terminal.context("cannot take over the terminal\nPipe the output, or add --json.")?;
    let mut display = terminal.map(|terminal| Display(terminal, Screen::default()));

    let (mut ranking, start) = (Ranking::default(), monitor.now().at);
    let mut due = Instant::now()
        + if is_interactive {
            Duration::ZERO
        } else {
            flags.interval
        };
    let mut is_last = false;
    loop {
        let tick = monitor.now();
        post(&mut ranking, &std::mem::take(&mut updates), tick);
        let is_due = Instant::now() >= due;
        if is_due {
            due = Instant::now() + flags.interval;
            ranking.age(tick.at);
        }
        let elapsed_ns = tick.at.since(start);
        let goes_on = match &mut display {
            Some(display) if is_due || event::poll(Duration::ZERO)? => {
                display.refresh(&ranking.rows(), elapsed_ns, tick)?
            }
            None if is_due || is_last => print(&ranking.rows(), elapsed_ns, tick, flags.json)?,
            _ => true,
        };
        if is_last || !goes_on {
            break;
        }
        let next = monitor.next(&mut end).await?;
        is_last = next.is_none();
        updates = next.unwrap_or_else(|| monitor.flush());
    }
    drop(display);
    if monitor.rounds.session.is_target_gone() {
        console::say(watch::TARGET_GONE);
    }
    Ok(())
}

fn post(ranking: &mut Ranking, updates: &[Update], tick: &Tick) {
    for update in updates {
        ranking.add(update.home, &update.findings, tick.at);
        if update.share.is_last {
            ranking.depart(update.home);
        }
    }
}

fn key(event: KeyEvent) -> Option<Key> {
    Some(match event.code {
        _ if event.kind != KeyEventKind::Press => return None,
        KeyCode::Char('c') if event.modifiers == KeyModifiers::CONTROL => Key::Quit,
        KeyCode::Char('q') => Key::Quit,
        KeyCode::Esc => Key::Escape,
        KeyCode::Enter => Key::Enter,
        KeyCode::Left => Key::Left,
        KeyCode::Right => Key::Right,
        KeyCode::Up | KeyCode::Char('k') => Key::Up,
        KeyCode::Down | KeyCode::Char('j') => Key::Down,
        KeyCode::PageUp => Key::PageUp,
        KeyCode::PageDown => Key::PageDown,
        _ => return None,
    })
}

impl Display {
    /// Returns false if the user has quit.
    fn refresh(&mut self, rows: &[Row<'_>], elapsed_ns: u64, tick: &Tick) -> Result<bool> {
        let Self(terminal, screen) = self;
        while event::poll(Duration::ZERO)? {
            if let Event::Key(pressed) = event::read()?
                && key(pressed).is_some_and(|key| !screen.press(key, rows))
            {
                return Ok(false);
            }
        }
        let title = top::title(rows, elapsed_ns, tick.lost);
        terminal.draw(|frame| screen.draw(frame, &title, rows))?;
        Ok(true)
    }
}

/// Returns false once the reader has had enough.
fn print(rows: &[Row<'_>], elapsed_ns: u64, tick: &Tick, as_json: bool) -> Result<bool> {
    let text = if as_json {
        render::json::top(rows, elapsed_ns, tick)?
    } else {
        let time = tick.wall.get(11..19).unwrap_or_default();
        let title = format!("{time} UTC  {}", top::title(rows, elapsed_ns, tick.lost));
        let lines = rows.iter().map(|row| top::row(row, WIDTH));
        let lines = [title, top::heading(WIDTH)].into_iter().chain(lines);
        String::from_iter(lines.chain([top::LEGEND.into()]).map(|line| line + "\n"))
    };
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written
            .map(|()| true)
            .context("cannot write to standard output"),
    }
}
