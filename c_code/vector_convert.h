/* SO_CONVERT(v, FROM, TO) converts each lane as a C cast does. Part of vector_target.h. */

#define SO_CONVERT(v, FROM, TO) __builtin_convertvector((FROM)(v), TO)
