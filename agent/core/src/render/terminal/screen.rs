//! The screen of `top`.

use ratatui::{
    Frame,
    layout::{Constraint, Layout},
    style::{Style, Stylize},
    text::Line,
    widgets::{List, ListState, Paragraph},
};

use super::top;
use crate::{
    analysis::pods::{follow::ContainerName, ranking::Row},
    escape::printable,
};

const PAGE: isize = 10;

#[derive(Clone, Copy)]
pub enum Key {
    Quit,
    Escape,
    Enter,
    Left,
    Right,
    Up,
    Down,
    PageUp,
    PageDown,
}

#[derive(Default)]
pub struct Screen {
    /// It stays with a container as the ranking changes. With none, it is on the first row.
    selected: Option<ContainerName>,
    shows_detail: bool,
    scrolled: u16,
    list: ListState,
}

impl Screen {
    fn index(&self, rows: &[Row<'_>]) -> Option<usize> {
        match &self.selected {
            Some(selected) => rows.iter().position(|row| row.subject == selected),
            None => (!rows.is_empty()).then_some(0),
        }
    }

    /// Returns false for a key that quits.
    pub fn press(&mut self, key: Key, rows: &[Row<'_>]) -> bool {
        let step = match key {
            Key::Quit => return false,
            Key::Escape | Key::Enter | Key::Left if self.shows_detail => {
                self.shows_detail = false;
                return true;
            }
            Key::Escape => return false,
            Key::Enter | Key::Right => 0,
            Key::Up => -1,
            Key::Down => 1,
            Key::PageUp => -PAGE,
            Key::PageDown => PAGE,
            Key::Left => return true,
        };
        if self.shows_detail {
            self.scrolled = self.scrolled.saturating_add_signed(step as i16);
            return true;
        }
        let index = self.index(rows).unwrap_or(0).saturating_add_signed(step);
        self.selected = rows
            .get(index)
            .or(rows.last())
            .map(|row| row.subject.clone());
        (self.shows_detail, self.scrolled) = (step == 0 && self.selected.is_some(), 0);
        true
    }

    pub fn draw(&mut self, frame: &mut Frame<'_>, title: &str, rows: &[Row<'_>]) {
        let one = Constraint::Length(1);
        let [top, heading, body, foot] =
            Layout::vertical([one, one, Constraint::Fill(1), one]).areas(frame.area());
        let (width, index) = (usize::from(body.width), self.index(rows));
        frame.render_widget(Line::from(title).bold(), top);
        let keys = if let Some(subject) = self.selected.as_ref().filter(|_| self.shows_detail) {
            let text = index.map_or("  It has gone.".into(), |index| top::detail(&rows[index]));
            let text = anstream::adapter::strip_str(&text).to_string();
            let hidden = text.lines().count().saturating_sub(body.height.into());
            self.scrolled = self.scrolled.min(hidden as u16);
            frame.render_widget(Line::from(printable(&subject.label())).reversed(), heading);
            frame.render_widget(Paragraph::new(text).scroll((self.scrolled, 0)), body);
            "Esc back   q quit"
        } else {
            let line = |row| match Line::from(top::row(row, width)) {
                line if row.failed > 0 => line.bold(),
                line => line,
            };
            let list = List::new(rows.iter().map(line)).highlight_style(Style::new().reversed());
            self.list.select(index);
            frame.render_widget(Line::from(top::heading(width)).underlined(), heading);
            frame.render_stateful_widget(list, body, &mut self.list);
            "↑↓ select   Enter probes   q quit"
        };
        frame.render_widget(Line::from(format!("{keys}   {}", top::LEGEND)).dim(), foot);
    }
}

#[cfg(test)]
mod tests {
    use ratatui::{Terminal, backend::TestBackend};

    use super::*;
    use crate::analysis::pods::ranking::tests::ranking;

    fn shown(keys: &[Key], width: u16, height: u16) -> String {
        let (ranking, mut screen) = (ranking(), Screen::default());
        let rows = ranking.rows();
        assert!(keys.iter().all(|key| screen.press(*key, &rows)));
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        terminal
            .draw(|frame| screen.draw(frame, "title", &rows))
            .unwrap();
        terminal.backend().to_string()
    }

    #[test]
    fn the_most_harmed_is_first_and_opens_to_its_probes() {
        let list = shown(&[], 80, 10);
        let first = list.lines().nth(2).unwrap();
        assert!(
            first.contains("shop/d-failing/app") && first.contains("throttling"),
            "{list}"
        );
        let detail = shown(&[Key::Enter], 100, 20);
        assert!(
            detail.contains("timeout") && detail.contains("1200 ms"),
            "{detail}"
        );
        assert_eq!(shown(&[Key::Enter, Key::Escape], 80, 10), list);
    }

    #[test]
    fn the_selection_stops_at_the_last_row() {
        let detail = shown(&[Key::PageDown, Key::Enter], 100, 20);
        assert!(
            detail.contains("shop/a-idle/app") && detail.contains("No probe"),
            "{detail}"
        );
    }

    #[test]
    fn a_tiny_terminal_shows_what_fits() {
        for (width, height) in [(1, 1), (9, 2)] {
            assert!(shown(&[Key::Enter], width, height).lines().count() <= usize::from(height));
        }
    }
}
