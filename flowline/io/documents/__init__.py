"""The formats whose files hold Python values rather than typed tables."""
