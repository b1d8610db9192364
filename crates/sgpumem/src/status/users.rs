//! Users' names and numbers.

use uzers::{Users, UsersCache};

/// The number of a user who is given by name or by number. Clap prints the error.
pub fn id_of(user: &str) -> Result<u32, &'static str> {
    match uzers::get_user_by_name(user) {
        Some(found) => Ok(found.uid()),
        None => user.parse().map_err(|_| "there is no such user"),
    }
}

/// Looks each user up once, as a lookup may go to a directory server.
#[derive(Default)]
pub struct UserNames(UsersCache);

impl UserNames {
    /// The user's name, or the number if this host does not know it.
    pub fn of(&self, id: u32) -> String {
        match self.0.get_user_by_uid(id) {
            Some(user) => user.name().to_string_lossy().into_owned(),
            None => id.to_string(),
        }
    }
}
