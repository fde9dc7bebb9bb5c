echo router one
