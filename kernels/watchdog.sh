# shellcheck shell=sh disable=SC2086
# evalcell's watchdog: keeps a list of Unix sessions, and kills them when its input closes.
# It then removes the temporary folders on a second list.
trap '' HUP INT TERM
list=' ' folders=' '
# shellcheck disable=SC2034
while read -r verb id path; do
  [ "$id" -gt 1 ] || continue
  case $verb:$list in
    add:*) list="$list$id " ;;
    remove:*" $id "*) list="${list%%" $id "*} ${list#*" $id "}" ;;
    folder:*) folders="$folders$id " && eval "folder_$id=\$path" ;;
    forget:*) folders="${folders%%" $id "*} ${folders#*" $id "}" && unset "folder_$id" ;;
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
    # macOS shows no process's session. So take the leader's group, and the descendants that lead no session.
    for id in $(ps -A -o pid= -o ppid= -o pgid= -o stat= | awk -v list="$list" '
      { parent[$1] = $2; group[$1] = $3; leads[$1] = $4 ~ /s/ }
      END {
        for (id in parent) {
          for (up = id; up + 0 > 1 && !index(list, " " group[up] " ") && !leads[up] && steps[id]++ < 99;) up = parent[up]
          if (id + 0 > 1 && up + 0 > 1 && index(list, " " group[up] " ")) print id
        }
      }'); do kill -9 "$id"; done
  fi
done
for id in $folders; do
  eval "rm -rf -- \"\$folder_$id\""
done
