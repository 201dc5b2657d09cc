ARG BASE=debian:12-slim
FROM $BASE
WORKDIR /task
COPY --chown=nobody --chmod=755 leap.sh .
# An attempt can change the program, and nothing that judges it.
USER nobody
RUN ./leap.sh 2024
