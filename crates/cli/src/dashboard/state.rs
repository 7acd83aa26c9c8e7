//! What the dashboard's handlers share.

use super::{feed::Feed, page::Site};
use crate::{arguments::Place, target::Target};

pub struct Dashboard {
    pub place: Place,
    pub target: Target,
    pub feed: Feed,
    pub site: Site,
}
