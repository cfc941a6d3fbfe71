# evalcell's watchdog: keeps a list of Unix sessions, and kills them when its input closes.
trap '' HUP INT TERM
list=' '
while read -r verb id; do
  [ "$id" -gt 1 ] || continue
  case $verb:$list in
    add:*) list="$list$id " ;;
    remove:*" $id "*) list="${list%%" $id "*} ${list#*" $id "}" ;;
  esac
done
# Members are found afresh in each pass, since they may fork, and an old id may be a stranger's.
for _ in 1 2 3 4 5; do
  if [ -d /proc/self ]; then
    for file in /proc/[0-9]*/stat; do
      read -r stat <"$file" || continue
      set -- ${stat##*) }
      case $list in *" $4 "*) kill -9 "${stat%% *}" ;; esac
    done
  else
    for id in $list; do pkill -9 -s "$id" || pkill -9 -g "$id"; done
  fi
done
