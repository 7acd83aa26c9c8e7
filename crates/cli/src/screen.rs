//! Output that keeps changing.

use console::{Term, measure_text_width};

use crate::output;

/// Redraws in place on a terminal. Elsewhere it prints each new picture below the last.
pub struct Screen {
    terminal: Term,
    shown: String,
    height: usize,
}

impl Screen {
    pub fn new() -> Self {
        Self { terminal: Term::buffered_stdout(), shown: String::new(), height: 0 }
    }

    pub fn is_live(&self) -> bool {
        self.terminal.is_term()
    }

    /// Returns whether anyone still reads.
    pub fn show(&mut self, picture: &str) -> bool {
        if self.shown == picture {
            return true;
        }
        self.shown = picture.to_owned();
        if !self.is_live() {
            return output::try_say(format!("{picture}\n"));
        }
        let (rows, columns) = self.terminal.size();
        let mut drawn = self.terminal.clear_last_lines(std::mem::take(&mut self.height));
        for line in picture.lines() {
            // What scrolled off the top could not be cleared again.
            let height = measure_text_width(line).div_ceil(columns.max(1).into()).max(1);
            if self.height + height >= rows.into() {
                break;
            }
            self.height += height;
            drawn = drawn.and_then(|()| self.terminal.write_line(line));
        }
        drawn.and_then(|()| self.terminal.flush()).is_ok()
    }
}
