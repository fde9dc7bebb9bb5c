cat data/*.txt link
[ -f absent ] || tool data
cp -r data copy
test -e lib.sh
