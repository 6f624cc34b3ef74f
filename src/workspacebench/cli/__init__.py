"""The `wsb` command. Only this package prints or exits."""
