"""Results as files. `page`, `charts`, `formatting`, `csv_file` and `destination` serve any report."""
