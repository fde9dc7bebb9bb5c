source lib.sh
eval "$(tool)"
"$(tool)"
trap small EXIT
cat <<TEXT
# $SIZE
TEXT
