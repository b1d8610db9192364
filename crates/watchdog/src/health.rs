//! The heartbeat, which systemd, `sgpumem check` and the metrics all get from here.

use std::time::SystemTime;

use gpu_mem_state::heartbeat::{Heartbeat, HeartbeatFile};
use sd_notify::NotifyState;

pub struct Health {
    file: HeartbeatFile,
    last: Heartbeat,
    /// It is shown in rounds that have no trouble of their own.
    lasting_trouble: Option<String>,
    can_write: bool,
}

impl Health {
    pub fn new(file: HeartbeatFile) -> Self {
        let last = Heartbeat {
            at: SystemTime::now(),
            trouble: None,
        };
        let mut health = Self {
            file,
            last,
            lasting_trouble: None,
            can_write: true,
        };
        health.beat(None);
        health
    }

    pub fn last(&self) -> &Heartbeat {
        &self.last
    }

    /// After a round in which the driver answered or was not needed. `trouble` is its first error.
    pub fn beat(&mut self, trouble: Option<String>) {
        self.last.at = SystemTime::now();
        let _ = sd_notify::notify(&[NotifyState::Watchdog]);
        self.publish(trouble.or(self.lasting_trouble.clone()));
    }

    /// Logs it, if it is new.
    pub fn set_lasting_trouble(&mut self, trouble: Option<String>) {
        if let Some(new) = trouble.as_ref().filter(|_| trouble != self.lasting_trouble) {
            eprintln!("{new}");
        }
        self.lasting_trouble = trouble;
    }

    /// After a round with no answer. If only such rounds follow, systemd restarts the watchdog.
    pub fn miss(&mut self, trouble: String) {
        self.publish(Some(trouble));
    }

    fn publish(&mut self, trouble: Option<String>) {
        if trouble.is_none() && self.last.trouble.is_some() {
            eprintln!("all is watched again");
        }
        let status = trouble.as_deref().unwrap_or("watching");
        let _ = sd_notify::notify(&[NotifyState::Status(status)]);
        self.last.trouble = trouble;
        let written = self.file.write(&self.last);
        if let (Err(error), true) = (&written, self.can_write) {
            eprintln!("cannot write the heartbeat: {error}");
        }
        self.can_write = written.is_ok();
    }
}
