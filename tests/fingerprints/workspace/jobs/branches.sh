source lib.sh
case $SIZE in
  1) small ;;
  *) large "$HOST_VALUE" ;;
esac
if tool --probe; then echo yes; else echo no; fi
for word in a b; do echo "$word"; done
while read -r line; do echo "$line"; done <data/words.txt
