"""The matcher: from columns to coordinates, sites and links. It knows no query and no engine."""
