small() { tool --small; }
large() { tool --large "$1"; }
unused() { tool --never; }
