# Turns the preprocessed constants.h and types.h into the lines that probe.c prints.
/OUR_DECLARATIONS_FOLLOW/ { ours = 1; next }
!ours { next }
$1 == "#define" { print "CONSTANT(" $2 ")"; next }
/^typedef struct \{/ { inside = 1; count = 0; next }
inside && /^\}/ {
	inside = 0
	sub(/;/, "", $2)
	print "STRUCTURE(" $2 ")"
	for (i = 0; i < count; i++)
		print "MEMBER(" $2 ", " members[i] ")"
}
inside {
	# A pointer to a function has its name in the first brackets.
	sub(/\)\(.*|;/, "")
	sub(/.*[ *]/, "")
	members[count++] = $0
}
