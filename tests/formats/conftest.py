# The samples are projects, but only the test here may run them.
collect_ignore_glob = ["[0-9]*", "models-*"]
