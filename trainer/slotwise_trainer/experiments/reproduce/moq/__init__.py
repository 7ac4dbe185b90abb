"""The MOQ paper: its grid, figures and claims."""
